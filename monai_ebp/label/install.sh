#!/bin/sh
# Make an environment that holds this checkout and MONAI Label. Usage: install.sh FOLDER
set -eu
here=$(cd "$(dirname "$0")" && pwd)

"${PYTHON:-python3}" -m venv "$1"
"$1/bin/pip" install --quiet --requirement "$here/requirements.txt" --editable "$here/../.."
"$1/bin/pip" install --quiet --no-deps monailabel==0.8.5 pydicom-seg==0.4.1
