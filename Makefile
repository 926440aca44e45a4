PYTHON ?= python3
# `gpu` also runs on the CPU. Choose `cpu` where there is no such wheel.
RUNTIME ?= gpu
REPORT ?= gpu-report.md
FUZZ_MINUTES ?= 10
BIN := .venv/bin

# With ROS sourced, its own rclpy is used and the wheels stay out.
ifeq ($(ROS_DISTRO),)
ROS_EXTRA := ,ros
else
VENV_FLAGS := --system-site-packages
# ROS's plugins are written for pytest 7.
ROS_PINS := --requirement requirements-ros.txt 'pytest<8'
endif

.PHONY: setup demo test lint endurance fuzz gpu-report

setup: .venv/installed

.venv/installed: setup.py constraints.txt requirements-ros.txt
	@echo "Installing into .venv. This takes a few minutes, and is done once."
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV_FLAGS) .venv
	touch .venv/COLCON_IGNORE
	$(BIN)/python -m pip install --quiet 'pip>=23'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt $(ROS_PINS) \
		--editable '.[$(RUNTIME),sim,train,warp,bags,bench,test,lint$(ROS_EXTRA)]'
	touch $@

demo: setup
	$(BIN)/thrust-rl demo $(if $(POLICY),--policy "$(POLICY)") $(if $(ROBOT),--robot "$(ROBOT)")

# The tests start hundreds of processes, each of which may otherwise compile the package anew.
test: setup
	$(BIN)/python -m compileall -q thrust_rl_ros
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

endurance: setup
	$(BIN)/python -m pytest -s test/ros/endurance.py

# A process a minute, because atheris keeps the result of every comparison of arrays, and would itself run out of memory.
fuzz: setup
	$(BIN)/python -m pip install --quiet 'atheris>=3'
	for parser in lowstate cdr mcap ros1 sqlite; do for minute in $$(seq $(FUZZ_MINUTES)); do \
		$(BIN)/python test/fuzz.py $$parser 60 .fuzz || exit; done; done

# It installs nothing: a GPU machine's own builds of torch and ONNX Runtime are what is to be tested.
gpu-report:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tools/gpu_report.py "$(REPORT)"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
