"""`python -m groundtell.fetch NAME...` fetches pretrained models, for use without a network."""

import argparse

from groundtell.errors import InputError
from groundtell.storage.pretrained import fetch_model


def main() -> None:
    parser = argparse.ArgumentParser("python -m groundtell.fetch", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="NAME", help="a model on the Hugging Face Hub")
    for model in parser.parse_args().models:
        try:
            print(f"{model}: {fetch_model(model)}")
        except InputError as error:
            parser.exit(2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
