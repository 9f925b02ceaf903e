#!/bin/sh
# Measures every figure of docs/benchmarks.md, and leaves the results and the chart in a folder.
set -u
out=${1:?usage: RINGLOAD_DATA=DIR bench/all.sh OUTPUT_FOLDER}
: "${RINGLOAD_DATA:?must name the folder with imagenet/ and cifar10.tar.gz}"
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

measure rates "$bench/run.py" --json "$out/rates.json"
measure overheads "$bench/overheads.py"
measure start-up "$bench/start_up.py"
measure list-file "$bench/list_file.py"
measure claims "$bench/claims.py"
measure extensions "$bench/extensions.py"
measure lines "$bench/lines.py"
measure streams "$bench/streams.py"
measure tables "$bench/tables.py"
measure text "$bench/text.py"
measure storage "$bench/storage.py"
measure recovery "$bench/../tools/chaos.py" 40
measure resnet "$bench/training.py" resnet
measure annotations "$bench/annotations.py"
measure media "$bench/media_checks.py"
measure detr "$bench/training.py" detr
measure cifar "$bench/training.py" cifar
python "$bench/chart.py" "$out/rates.json" >"$out/chart.svg" || status=1
exit "$status"
