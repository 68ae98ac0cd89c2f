# @package _global_
defaults:
  - /logger: wandb
  - _self_

task: report
runs: ??? # a folder of runs, or a list of runs and scored folders, such as [run,scored]
out: null # by default that folder, or for a list runs/report
baseline: null # the row to compare with; by default each table's own, or the first
split: null # by default test, or else val
columns: null # such as [cider,phrase/any/recall5], for one table of these
images: null # ids whose sentences the error analysis shows, such as [42,43]
miss: null # or a kind of miss to show, such as too_large, or disagree
examples: 12 # how many sentences it shows, unless images are named
pictures: null # a folder or a corpus; by default the runs' own
resamples: 2000
