# The core tests on stock kernels, under emulation.

.PHONY: test-vm
test-vm: all ## run the core tests on Linux 6.1 and 6.12 in QEMU; VM=--short for the short form
	mk/install-packages qemu-system-x86 busybox-static cpio
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -B -P tests/vm/boot.py $(VM)
