PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint wheel-check label-env label-check clean

demo: $(VENV)/.installed
	$(BIN)/monai-ebp segment bundles/ebp_organs/sample/lidc_0001.nii.gz -o out/demo
	$(BIN)/monai-ebp drr bundles/ebp_organs/sample/lidc_0001.nii.gz -o out/demo --pixel-mm 0.75
	$(BIN)/monai-ebp unproject out/demo/lidc_0001_drr.nii.gz -o out/demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: $(VENV)/.installed-dev
	.ci/check_install $(BIN)/python

label-env: .venv-label/.installed

label-check: label-env
	.venv-label/bin/python -m pytest tests/label/check_server.py

clean:
	rm -rf build dist out/demo *.egg-info

# torch comes first, at the release that the project is tested with.
$(VENV)/.installed: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-label/.installed: monai_ebp/label/requirements.txt setup.cfg
	sh monai_ebp/label/install.sh .venv-label
	touch $@
