# The task brings in its own keys and groups, so a key that it does not read does not exist.
defaults:
  - _self_
  - launching
  - task: train
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  run:
    dir: .
  output_subdir: null
  job:
    chdir: false
  sweep:
    dir: runs
    subdir: .
  help:
    app_name: groundtell
    template: |-
      groundtell: grounded image captioning. Arguments are written as key=value.

        groundtell task=caption images=photos         caption with pretrained models
        groundtell model=gvd_cvae +beta_clip=0.2      train on the synthetic demo set
        groundtell data=corpus data.path=corpus.h5    train on a prepared corpus
        groundtell -m sweep=cvae_main                 train a table's rows and seeds
        groundtell from_config=RUN/config.yaml        repeat a stored run

        task=prepare     turn captions and pictures or features into a corpus
        task=caption     describe pictures, with boxes for what is named
        task=ground      find the boxes of given sentences or phrases
        task=evaluate    score a checkpoint or a pretrained system on a corpus
        task=score       score any system's captions or boxes
        task=report      compare runs and scores, and show their misses
        task=export      pack a checkpoint into a folder to share
        task=check       try this machine's GPU against its CPU
        task=bench       measure speed and memory
        task=dashboard   make a W&B workspace

      `groundtell task=NAME --help` lists a task's keys, and task=train the models.
