"""A user's system, which knows the answers for the stand-in pictures."""

from groundtell.systems import Detection, System
from tests.stand_ins import BOXES, HEIGHT, WIDTH

calls = []


class Knowing(System):
    def __init__(self, caption: str = "A man and two dogs, near a unicorn.") -> None:
        self.text = caption

    def write(self, pictures):
        calls.append(len(pictures))
        if any(picture.size == (1, 1) for picture in pictures):
            raise KeyboardInterrupt
        return [self.text] * len(pictures)

    def detect(self, pictures, phrases):
        return [
            [self._answer(phrase, picture.width / WIDTH, picture.height / HEIGHT) for phrase in own]
            for picture, own in zip(pictures, phrases, strict=True)
        ]

    def _answer(self, phrase, x, y):
        person, thing, whole = ([a * x, b * y, c * x, d * y] for a, b, c, d in BOXES)
        if phrase.endswith("dogs"):
            return Detection([whole], [0.5], instances=[person, thing])
        is_there = not phrase.endswith(("unicorn", "hat"))
        return Detection([person if phrase.endswith("man") else thing], [0.9], found=is_there)
