PYTHON ?= python3
# `gpu` also runs on the CPU. Choose `cpu` where there is no such wheel.
RUNTIME ?= gpu
BIN := .venv/bin

# With ROS sourced, its own rclpy is used and the wheels stay out.
ifeq ($(ROS_DISTRO),)
ROS_EXTRA := ,ros
else
VENV_FLAGS := --system-site-packages
endif

.PHONY: setup demo test lint

setup: .venv/installed

.venv/installed: setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt \
		--editable '.[$(RUNTIME),sim,train,bags,bench,test,lint$(ROS_EXTRA)]'
	touch $@

demo: setup
	$(BIN)/thrust-rl demo $(if $(POLICY),--policy "$(POLICY)") $(if $(ROBOT),--robot "$(ROBOT)")

test: setup
	$(BIN)/python -m pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
