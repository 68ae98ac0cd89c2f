# TEMP: goes once final.py and export.py use Result.
from groundtell.evaluation.result import Result


class Run(Result):
    def __new__(cls, folder, seed=0, record=None):
        return Result.load(folder, seed, record)

    @staticmethod
    def of(result):
        return result
