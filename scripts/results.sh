#!/usr/bin/env bash
# Makes the tables of docs/results.md from the Entities subset's files:
#
#     scripts/results.sh SUBSET OUT [PART...]
#
# The parts are best, pictures and pretrained, which are the default, and rivals. Each prints its
# tables and leaves a report in OUT. A second call goes on where the first stopped. The variable
# KEYS may hold more keys for every run.
set -euo pipefail
subset=$1 out=$2
shift 2
read -ra keys <<<"logger=csv scoring.spice=never callbacks.structure.maps=false ${KEYS:-}"
run=(python "$(dirname "$0")/../run.py")

prepare() {
    local corpus=$out/$1
    shift
    [[ -e $corpus ]] || "${run[@]}" task=prepare captions="$subset/entities.tar.xz" \
        splits="$subset/splits" out="$corpus" "$@"
}

sweep() {
    prepare corpus.h5 features="$subset/regions_768.h5" classes="$subset/classes.txt" \
        text_encoder=google/owlvit-base-patch32 images="$subset/photos"
    "${run[@]}" -m data=corpus data.path="$out/corpus.h5" out="$out/runs" "${keys[@]}" "$@"
}

pictures() {
    mkdir -p "$out/pictures"
    cp -pn "$subset"/photos/* "$subset"/dev_photos/* "$out/pictures"
    prepare pictures.h5 images="$out/pictures"
    "${run[@]}" data=corpus data.path="$out/pictures.h5" out="$out/from_pictures" "${keys[@]}"
    "${run[@]}" task=report "runs=[$out/from_pictures]" out="$out/from_pictures_report" \
        "columns=[plain/phrase/merged/recall1,refined/phrase/merged/recall1]" logger=csv
}

for part in ${*:-best pictures pretrained}; do
    case $part in
    best) sweep sweep=best seed=1,2,3 ;;
    pictures) pictures ;;
    pretrained) sweep sweep=pretrained seed=1 images="$subset/photos" ;;
    rivals) sweep sweep=cvae_main seed=1 ;;
    *) echo "$part is no part. Give best, pictures, pretrained or rivals." >&2 && exit 2 ;;
    esac
done
