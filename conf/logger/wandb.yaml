# A CSV log is written as well.
name: null
project: groundtell
entity: null
group: null
job_type: null
tags: []
mode: auto
