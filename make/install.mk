# make install         copies the program, its manual and its completions under DESTDIR and PREFIX
# make uninstall       removes them
# make dist            writes build/phasor-VERSION.tar.gz from the last commit
# make deb             writes build/phasor_VERSION_ARCH.deb
# make release-check   tries all four, and runs the README's commands at a small size

PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/.*PHASOR_VERSION "\(.*\)"/\1/p' src/cli/version.h)

# Quoted for the shell, since either part may hold spaces.
ROOT = '$(subst ','\'',$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX)))'
BASH_COMPLETION := share/bash-completion/completions/phasor
ZSH_COMPLETION = share/zsh/$(if $(filter /usr,$(PREFIX)),vendor-completions,site-functions)/_phasor
FISH_COMPLETION := share/fish/vendor_completions.d/phasor.fish

# After a cross-compilation, EMULATOR runs the program.
$(BUILD)/phasor.1: packaging/phasor.1.in $(BUILD)/phasor
	rm -f $@ $@.tables # which may be root's, after `sudo make install`
	$(EMULATOR) $(BUILD)/phasor --manual >$@.tables
	sed -e 's/@VERSION@/$(VERSION)/' -e '/@TABLES@/{r $@.tables' -e 'd}' $< >$@

install:
	@scripts/install-packages.sh build
	@$(MAKE) -s install-files
	@echo Installed $(ROOT)/bin/phasor

# The program stays beside its MPI module, and bin/ gets a link. `install` replaces a file and does not write
# into it, so a run in progress goes on.
install-files: $(BUILD)/phasor $(BUILD)/phasor.1
	rm -f $(ROOT)/lib/phasor/phasor-mpi.so
	install -D -t $(ROOT)/lib/phasor $(STRIP_FLAGS) $(addprefix $(BUILD)/,phasor $(MPI_MODULE))
	umask 022 && mkdir -p $(ROOT)/bin && ln -sf ../lib/phasor/phasor $(ROOT)/bin/phasor
	install -D -m 644 $(BUILD)/phasor.1 $(ROOT)/share/man/man1/phasor.1
	install -D -m 644 packaging/completion.bash $(ROOT)/$(BASH_COMPLETION)
	install -D -m 644 packaging/completion.zsh $(ROOT)/$(ZSH_COMPLETION)
	install -D -m 644 packaging/completion.fish $(ROOT)/$(FISH_COMPLETION)
	install -D -m 644 -t $(ROOT)/share/doc/phasor README.md CHANGELOG.md LICENSE
	install -D -m 644 -t $(ROOT)/share/doc/phasor/docs docs/*.md
	install -D -m 644 -t $(ROOT)/share/doc/phasor/docs/figures docs/figures/*
	install -D -m 644 -t $(ROOT)/share/doc/phasor/studies $(filter-out %/demo.json,$(wildcard studies/*.json))

uninstall:
	rm -rf $(ROOT)/lib/phasor $(ROOT)/share/doc/phasor
	rm -f $(foreach file,bin/phasor share/man/man1/phasor.1 $(BASH_COMPLETION) $(ZSH_COMPLETION) $(FISH_COMPLETION),$(ROOT)/$(file))

dist:
	@mkdir -p $(BUILD)
	git archive --prefix=phasor-$(VERSION)/ -o $(BUILD)/phasor-$(VERSION).tar.gz HEAD

deb:
	@scripts/install-packages.sh build deb
	@$(MAKE) -s $(BUILD)/phasor
	@rm -rf $(BUILD)/deb
	@$(MAKE) -s install-files DESTDIR=$(BUILD)/deb/debian/phasor PREFIX=/usr STRIP_FLAGS=-s
	@scripts/build-deb.sh $(BUILD) $(VERSION)

release-check:
	@scripts/install-packages.sh build deb release
	@$(MAKE) -s $(BUILD)/phasor
	+@BUILD=$(BUILD) scripts/release-check.sh

.PHONY: install install-files uninstall dist deb release-check
