# fairseq-hydra-train --config-dir "$(fairseq-ext configs)" --config-name speech task.data=features task.labels=ltr
defaults:
  - job
  - task: extracted_features
  - sampling: concat
  - model: conv_ctc
  - recipe: ctc
  - hardware: gpu
