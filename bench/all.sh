#!/bin/sh
# Measures every figure of docs/benchmarks.md, and leaves the results and the chart in a folder.
set -u
out=${1:?usage: RINGLOAD_DATA=DIR bench/all.sh OUTPUT_FOLDER}
: "${RINGLOAD_DATA:?must name the folder of real files that docs/contributing.md lists}"
bench=$(dirname "$0")
mkdir -p "$out"
status=0

measure() {
    name=$1
    shift
    echo "== $name"
    python "$@" >"$out/$name.txt" || status=1
    cat "$out/$name.txt"
}

measure rates "$bench/run.py" --json "$out/rates.json" \
    train train-float eval recipe png arrays transport ssd jitter timm dino \
    video video-720p whisper whisper-unpadded records train-tar train-parquet train-snappy \
    table table-text
measure text "$bench/text.py" tokenize windows
measure lines "$bench/lines.py" lines
measure storage "$bench/storage.py" opens http uneven
measure annotations "$bench/annotations.py"
measure overheads "$bench/overheads.py" idle-cpu shared-memory worker-memory orphans
measure list-file "$bench/list_file.py"
measure claims "$bench/claims.py" mixing index_size reduce_error import_time
measure extensions "$bench/extensions.py"
measure recovery "$bench/../tools/chaos.py" 40
measure media "$bench/media_checks.py" errors
measure resnet "$bench/training.py" resnet
measure detr "$bench/training.py" detr
python "$bench/chart.py" "$out/rates.json" >"$out/chart.svg" || status=1
exit "$status"
