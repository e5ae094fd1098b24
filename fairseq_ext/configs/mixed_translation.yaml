# fairseq-hydra-train --config-dir "$(fairseq-ext configs)" --config-name mixed_translation task.data=. \
#   '+task.corpora={news:news-bin,web:web-bin}' task.source_lang=en task.target_lang=de
defaults:
  - job
  - task: multi_corpus
  - sampling: concat
  - model: base
  - recipe: translation
  - hardware: gpu
