# make gpu-bundle   fills a folder for a machine that has a GPU but not our libraries; its programs find those in ./lib
# make gpu-check    runs scripts/gpu-check.sh there

BUNDLE := $(BUILD)/gpu-bundle
BUNDLED := $(addprefix $(BUNDLE)/,phasor test_kernels test_cuda)
BUNDLE_LINK = $(filter %.o,$^) $(LINK) -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib' -o $@

$(BUNDLE)/phasor: $(DEVICE_OBJECTS) $(OBJECTS) $(CLI)
	@mkdir -p $(@D)
	$(CXX) $(BUNDLE_LINK) $(DEVICE_LIBRARIES)

$(BUNDLE)/test_kernels: $(DEVICE_OBJECTS)
$(BUNDLE)/test_%: $(OBJECTS) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT)
	@mkdir -p $(@D)
	$(CXX) $(BUNDLE_LINK) $(DEVICE_LIBRARIES) -lcmocka

OPTIONS_bundle := LIBRARIES
$(BUNDLE)/lib.tar.gz: $(BUILD)/bundle.options | $(BUNDLED)
	scripts/gpu-bundle.sh $@ $(BUNDLED)

gpu-bundle:
	@scripts/install-packages.sh build test
	@$(MAKE) -s CUDA=1 $(BUNDLED) $(BUNDLE)/lib.tar.gz
	@du -sh $(BUNDLE)

gpu-check:
	@BUNDLE=$(BUNDLE) scripts/gpu-check.sh $(STAGES)

.PHONY: gpu-bundle gpu-check
