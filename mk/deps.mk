# Installs the Debian packages named in mk/packages.txt.

.PHONY: deps
deps: ## install the Debian packages that the build and the tests need
	mk/install-packages $$(sed 's/#.*//' mk/packages.txt)
