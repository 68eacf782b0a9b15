# The releases, oldest first, which the tests upgrade from.
RELEASES = b464b4b b90ff58
LAST_RELEASE = bin/released/$(lastword $(RELEASES))

# HISTORY=no leaves out the tests that need them, which all have this in their names.
HISTORY_TESTS = Upgrade
WITHOUT_HISTORY = $(filter no,$(HISTORY))

.PHONY: released
released: $(if $(WITHOUT_HISTORY),,$(RELEASES:%=bin/released/%/Containerfile))

bin/released/%/Containerfile:
	@git cat-file -e $* 2>/dev/null || { echo "The tests with $(HISTORY_TESTS) in their names need the git history: get it with git fetch --unshallow or a full clone, or leave them out with make test HISTORY=no." >&2; exit 1; }
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive $* | tar -x -C "$$source" && \
		CGO_ENABLED=0 go build -C "$$source" -trimpath -ldflags '-s -w' -o "$(CURDIR)/$(@D)/" ./plugins/... ./cmd/sluice-agent ./cmd/sluicectl && \
		cp -rL "$$source/deploy" "$$source/Containerfile" $(@D)/
