#!/usr/bin/env bash
# Makes the tables of docs/results.md from the Entities subset's files:
#
#     scripts/results.sh SUBSET OUT [PART...]
#
# Each part prints its tables and leaves a report in OUT. A second call goes on where the first
# stopped. The variable KEYS may add or replace keys of every run, and SEEDS holds the seeds of best.
#
#     best        our best captioner and GVD-CVAE beside their controls; the default
#     parts       what each part of the best is worth
#     regions     the same for the image encoder's region features, on a corpus without them
#     objectives  GVD-CVAE's objectives, as published and with word evidence
#     paper_size  those as published, at the paper's size; it needs a GPU
#     rivals      GVD-CVAE's main table, and the Transformers
#     updown      Up-Down's two tables
#     pictures    a corpus from the subset's photographs alone
#     pretrained  a pretrained system beside our models
set -euo pipefail
subset=$1 out=$2
shift 2
read -ra keys <<<"logger=csv scoring.spice=never callbacks.structure.maps=false ${KEYS:-}"
run=(python "$(dirname "$0")/../run.py")
mkdir -p "$out"

prepare() {
    local corpus=$out/$1
    shift
    [[ -e $corpus ]] || "${run[@]}" task=prepare captions="$subset/entities.tar.xz" \
        splits="$subset/splits" out="$corpus" "$@"
}

# Both corpora have SigLIP's global feature. Only corpus.h5 has its features of the regions.
from_features() {
    [[ -e $out/$1 ]] && return
    local features=$out/features.h5
    rm -f "$features"
    if [[ $1 == corpus.h5 ]]; then
        python "$subset/join_siglip.py" "$features"
    else
        cat "$subset/regions_768.h5" >"$features"
        python -c 'import h5py, sys
with h5py.File(sys.argv[1]) as siglip, h5py.File(sys.argv[2], "r+") as features:
    siglip.copy("global_features", features)' "$subset/siglip.h5" "$features"
    fi
    prepare "$1" features="$features" classes="$subset/classes.txt" images="$subset/photos" \
        text_encoder=google/owlvit-base-patch32 image_encoder=google/siglip2-base-patch16-224 \
        global_word_vectors="$subset/siglip_words.npz"
    rm "$features"
}

sweep() {
    local corpus=$1 folder=$2
    shift 2
    from_features "$corpus"
    "${run[@]}" -m data=corpus data.path="$out/$corpus" out="$out/$folder" "$@" "${keys[@]}"
}

best() {
    sweep corpus.h5 best sweep=best seed="${SEEDS:-1,2,3,4,5}"
    "${run[@]}" task=score predictions="$subset/tuned_smolvlm.json" references="$out/corpus.h5" \
        scoring.meteor=never scoring.spice=never name=SmolVLM out="$out/smolvlm"
    local runs=("$out"/best/best-seed*/ "$out/smolvlm")
    "${run[@]}" task=report "runs=[$(IFS=, && echo "${runs[*]}")]" "columns=[cider,bleu4]" \
        out="$out/beside_smolvlm" logger=csv
}

pictures() {
    mkdir -p "$out/pictures"
    cp -pn "$subset"/photos/* "$subset"/dev_photos/* "$out/pictures"
    prepare pictures.h5 images="$out/pictures"
    "${run[@]}" data=corpus data.path="$out/pictures.h5" out="$out/from_pictures" "${keys[@]}" \
        "extra_scores=[refined]"
    "${run[@]}" task=report "runs=[$out/from_pictures]" out="$out/from_pictures_report" \
        "columns=[plain/phrase/merged/recall1,refined/phrase/merged/recall1]" logger=csv
}

once=(seed=1 "evaluate_on=[val]")
for part in ${*:-best}; do
    case $part in
    best | pictures) $part ;;
    parts) sweep corpus.h5 parts sweep=best_ablation "${once[@]}" ;;
    regions) sweep detector_regions.h5 regions sweep=best_ablation rows=best,best_no_global "${once[@]}" ;;
    objectives) sweep corpus.h5 objectives sweep=cvae_objectives "${once[@]}" ;;
    paper_size)
        sweep corpus.h5 paper_size sweep=cvae_objectives size=paper trainer.max_epochs=8 "${once[@]}" \
            rows=soft_attention,elbo,ce_elbo,anneal,anneal_clip,gvd_cvae
        ;;
    rivals) sweep corpus.h5 rivals sweep=cvae_main,transformers seed=1 ;;
    updown) sweep corpus.h5 updown sweep=updown_scores,updown_structure seed=1 ;;
    pretrained) sweep corpus.h5 best sweep=pretrained seed=1 images="$subset/photos" ;;
    *) echo "$part is no part. The head of $0 lists them." >&2 && exit 2 ;;
    esac
done
