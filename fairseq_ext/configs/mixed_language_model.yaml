# fairseq-hydra-train --config-dir "$(fairseq-ext configs)" --config-name mixed_language_model task.data=. \
#   '+task.corpora={books:books-bin,web:web-bin}' '+task.sampling_weights={books:3,web:1}'
defaults:
  - job
  - task: multi_corpus
  - sampling: concat
  - model: language_model
  - recipe: language_model
  - hardware: gpu
