# The agent's image and manifests, and its tests on a real Kubernetes node.

IMAGE ?= localhost/covtrace:$(VERSION)
CLUSTER_TOOLS ?= $(abspath $(BUILD))/cluster-tools
# buildah keeps its layers under build/, and needs no overlay mounts.
BUILDAH = buildah --root $(abspath $(BUILD))/buildah/layers --runroot $(abspath $(BUILD))/buildah/run \
	--storage-driver vfs
IN_SANDBOX = PATH=$(CLUSTER_TOOLS)/bin:$$PATH COVTRACE_BUILD=$(abspath $(BUILD)) tests/k8s/sandbox

.PHONY: image manifests cluster-tools test-k8s bench-k8s

image: $(BUILD)/covtrace ## build the agent's image as build/covtrace-image.tar; IMAGE=NAME:TAG names it
	mk/install-packages buildah ca-certificates libcap2-bin
	deploy/gather $< $(BUILD)/image/root
	$(RM) $(BUILD)/covtrace-image.tar
	$(BUILDAH) build --quiet --pull-never --isolation chroot --file deploy/Containerfile \
		--tag oci-archive:$(BUILD)/covtrace-image.tar:$(IMAGE) $(BUILD)/image

manifests: ## write deploy/daemonset.yaml from the chart; needs helm
	PATH=$$PATH:$(CLUSTER_TOOLS)/bin deploy/render > $(BUILD)/daemonset.yaml
	mv $(BUILD)/daemonset.yaml deploy/

# Later kubelets refuse Debian 12's containerd, and cgroup v1.
$(CLUSTER_TOOLS)/bin/kubelet:
	micromamba create --yes --quiet --prefix $(CLUSTER_TOOLS) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm etcd

# Not beside `image`, as two installations cannot run at once.
cluster-tools: image $(CLUSTER_TOOLS)/bin/kubelet
	mk/install-packages containerd runc containernetworking-plugins iproute2 iptables openssl \
		procps prometheus python3-pytest

test-k8s: cluster-tools ## test the chart and the sidecar on a Kubernetes node in a sandbox
	$(IN_SANDBOX) $(PYTHON) -B -m pytest -c tests/pytest.ini tests/k8s $(if $(ONLY),-k '$(ONLY)')

bench-k8s: cluster-tools ## measure the agent with 50 processes, and through 500 restarts
	COVTRACE_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests $(PYTHON) -Bc 'import support.debian as d; d.redis()'
	SANDBOX_SECONDS=2400 TEST_TIMEOUT=300 $(IN_SANDBOX) env PYTHONPATH=tests \
		$(foreach name,WINDOW RESTARTS,$(if $($(name)),$(name)=$($(name)))) \
		$(PYTHON) -B -P tests/bench/agent.py $(ONLY)
