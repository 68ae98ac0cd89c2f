# A CSV log is written as well.
name: null # the run folder's
project: groundtell
entity: null
group: null
tags: []
mode: auto # online if logged in, else offline
