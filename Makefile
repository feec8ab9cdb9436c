PYTHON ?= python3
BIN := .venv/bin
OUT ?= runs/teach
SOURCE ?= wheel

.PHONY: demo test test-install test-kills test-vllm lint bench venv

demo: venv
	$(BIN)/stratagem teach --model ibm-granite/granite-4.0-350m --out $(OUT) \
		--data gym/chain_sum::count=120,min_terms=4,max_terms=5,min_digits=2,max_digits=2 \
		--data gym/simple_geometry::count=120,min_sides=3,max_sides=5 \
		--data gym/count_bits::count=150,min_n=20,max_n=250 \
		--data gym/lcm::count=120,min_value=6,max_value=60 \
		--examples examples/worked.jsonl --tokens 10000 \
		--set data.held_out_test=48 --set data.held_out=32 $(ARGS)

# Many tests start a process, which would compile the source anew where no bytecode is written.
test: venv .venv/qlora
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# SOURCE is wheel, git (the last commit), or a URL that pip takes.
test-install:
	$(PYTHON) tests/clean_install.py '$(SOURCE)'

test-kills: venv
	OMP_NUM_THREADS=1 $(BIN)/pytest tests/runs/random_kills.py $(ARGS)

test-vllm: venv
	$(BIN)/pytest -m vllm $(ARGS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: venv
	$(BIN)/python -m benchmarks.speed $(ARGS)

venv: .venv/.installed

.venv/.installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt --editable '.[dev,agents,gym,sandbox,serve,tensorboard,wandb,trackio]'
	touch $@

# Only QLoRA's tests see it: peft imports it wherever it can, and it then asks the hub for a kernel.
.venv/qlora: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt --no-deps --upgrade --target $@ bitsandbytes
	touch $@
