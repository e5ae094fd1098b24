# fairseq-hydra-train --config-dir "$(fairseq-ext configs)" --config-name multilingual \
#   task.data=data-bin task.lang_pairs=[en-de,en-fr] hardware=gpu
defaults:
  - job
  - task: multi_simple_epoch
  - sampling: temperature
  - model: base
  - recipe: translation
  - hardware: gpu
