# Each target builds the virtual environment that it needs. LENS picks the TransformerLens version.
LENS ?= 4.5
PYTHON ?= python3
TESTS ?=
VENV := .venv-$(LENS)
BIN := $(VENV)/bin
# Compiling every module of torch takes longer than installing it, so Python keeps those it uses.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile -c constraints/lens-$(LENS).txt
API := $(BIN)/griffe2md --format-md transformer_lens_bigram

.PHONY: demo test lint api install install-all

demo: install
	$(BIN)/tl-bigram next gpt2 New United high -k 5
	$(BIN)/tl-bigram next gpt2 New United high -k 5 --pattern fl

test: install
	$(BIN)/python -m pytest $(TESTS)
# Version 4 has no HookedTransformer, the class that most users have.
ifeq ($(origin LENS),file)
	$(MAKE) test LENS=3.9 TESTS='-m "not one_lens" $(TESTS)'
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(API) | diff docs/reference/api.md - || { echo "The API page is stale. Run: make api"; exit 1; }

api: install
	$(API) --output docs/reference/api.md

install: $(VENV)/installed

# Without these, the tests of parsing, clusters, notebooks and the report's page are skipped.
# For its English model, spaCy's own download command will do as well.
install-all: install
	$(INSTALL) -e '.[test-all]'
	micromamba create --quiet --yes -p $(CURDIR)/$(VENV)/parsers -c conda-forge --no-deps \
		spacy-model-en_core_web_sm
	echo $(CURDIR)/$(VENV)/parsers > "$$(echo $(VENV)/lib/python*/site-packages)/parsers.pth"

$(VENV)/installed: pyproject.toml constraints/common.txt constraints/lens-$(LENS).txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e '.[test,lint]'
	touch $@
