# One non-recursive makefile. Each folder's Makefile.include names its files by their paths from
# the top, and appends with += to:
#
#   check_PROGRAMS, check_LTLIBRARIES   built by `make check`, and by `make programs` alone
#   noinst_PROGRAMS                     built by `make`
#   EXTRA_PROGRAMS                      built on request
#   TESTS                               run by `make check`; exit status 77 means skipped
#   thread_tests                        those of TESTS that are run under ThreadSanitizer too
#   dist_man_MANS, EXTRA_DIST, CLEANFILES, BUILT_SOURCES, .PHONY
#
# prov/tide/Makefile.include defines tide_sources, headers included.
#
# A program gets AM_CPPFLAGS, AM_CFLAGS and LDADD unless it sets its own, and may list sources of
# the provider among its own. Criterion tests stand inside `if HAVE_CRITERION` and link with
# $(criterion_ldadd). The other conditionals are DEBUG, HAVE_VERBS, HAVE_LIBSODIUM and SANITIZED.
#
# Tests run in the build folder, with TIDE_SRCDIR, TIDE_BUILDDIR, TIDE_CC and TIDE_SANITIZER
# (address, thread or no). FI_PROVIDER_PATH names the folder of a plugin that has assertions, and
# TIDE_BUILDDIR/.libs holds the one that is installed. A script with several cases prints a line for
# each: "ok - NAME", "not ok - NAME" or "ok - NAME # SKIP REASON".

ACLOCAL_AMFLAGS = -I .autotools

AM_CPPFLAGS = -include $(abs_builddir)/config.h \
	-I$(abs_srcdir)/prov/tide -I$(abs_srcdir)/include -I$(abs_srcdir)/test \
	$(LIBFABRIC_CFLAGS) $(LIBSODIUM_CFLAGS) $(VERBS_CFLAGS) $(CRITERION_CFLAGS)
AM_CFLAGS = $(TIDE_CFLAGS)
LDADD = $(LIBFABRIC_LIBS)
tide_libs = $(LIBFABRIC_LIBS) $(LIBSODIUM_LIBS) $(VERBS_LIBS)
criterion_ldadd = $(CRITERION_LIBS) $(tide_libs)

check_PROGRAMS =
check_LTLIBRARIES =
noinst_PROGRAMS =
EXTRA_PROGRAMS =
TESTS =
thread_tests =
dist_man_MANS =
EXTRA_DIST = NEWS quickstart tide.spec.in test/cases.sh test/isolate test/summarize
CLEANFILES = $(EXTRA_PROGRAMS)
BUILT_SOURCES =

include prov/tide/Makefile.include
include tools/Makefile.include
include man/Makefile.include
include test/unit/Makefile.include
include test/sim/Makefile.include
include test/fuzz/Makefile.include
include test/contract/Makefile.include
include test/transport/Makefile.include
include test/abi/Makefile.include
include test/peer/Makefile.include
include test/examples/Makefile.include
include test/crowd/Makefile.include
include test/bench/Makefile.include
include test/verbs/Makefile.include
include test/clients/Makefile.include
include test/install/Makefile.include

# The plugin

plugin_cflags = $(AM_CFLAGS) -fvisibility=hidden

provider_LTLIBRARIES = libtide-fi.la
libtide_fi_la_SOURCES = $(tide_sources)
libtide_fi_la_CFLAGS = $(plugin_cflags) $(RELEASE_CFLAGS)
libtide_fi_la_LDFLAGS = -module -avoid-version -shared $(PLUGIN_LDFLAGS)
libtide_fi_la_LIBADD = $(tide_libs)
built_providerdir = $(abs_builddir)/.libs

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_tide.h
pkgconfig_DATA = tide.pc

# Nothing links with a plugin, so libtool's description of it is of no use.
install-data-hook:
	rm -f '$(DESTDIR)$(providerdir)/libtide-fi.la'
	@test '$(providerdir)' = '$(libfabric_providerdir)' || printf '%s\n' '' \
		'libfabric does not look in that folder by itself. To use tide, set:' \
		'    export FI_PROVIDER_PATH=$(providerdir)' ''

uninstall-hook:
	rm -f '$(DESTDIR)$(providerdir)/libtide-fi.so'

# `rpmbuild -ta` looks for it in the tarball.
dist-hook:
	sed 's/[@]VERSION@/$(VERSION)/' '$(srcdir)/tide.spec.in' >'$(distdir)/tide.spec'

# Tests

# Tests load a plugin with assertions. Unless the installed one has them, that is a second copy.
if DEBUG
tested_plugin = libtide-fi.la
tested_objects = $(libtide_fi_la_OBJECTS)
tested_providerdir = $(built_providerdir)
else
tested_plugin = test/debug/libtide-fi.la
tested_objects = $(test_debug_libtide_fi_la_OBJECTS)
tested_providerdir = $(abs_builddir)/test/debug/.libs

check_LTLIBRARIES += test/debug/libtide-fi.la
test_debug_libtide_fi_la_SOURCES = $(tide_sources)
test_debug_libtide_fi_la_CFLAGS = $(plugin_cflags)
test_debug_libtide_fi_la_LDFLAGS = $(libtide_fi_la_LDFLAGS) -rpath $(providerdir)
test_debug_libtide_fi_la_LIBADD = $(tide_libs)
endif

AM_TESTS_ENVIRONMENT = \
	export FI_PROVIDER_PATH='$(tested_providerdir)' TIDE_SRCDIR='$(abs_srcdir)' \
		TIDE_BUILDDIR='$(abs_builddir)' TIDE_SANITIZER='$(SANITIZER)' \
		TIDE_CC='$(CC) $(LIBFABRIC_CFLAGS)' CRITERION_VERBOSITY_LEVEL=1;

programs: config.h
	$(MAKE) $(AM_MAKEFLAGS) all-am $(check_PROGRAMS) $(check_LTLIBRARIES)

# The unit tests, and all the contract tests over shared memory. It builds only what those need.
check-quick: config.h
if HAVE_CRITERION
	$(MAKE) $(AM_MAKEFLAGS) $(tested_plugin) test/unit/unit test/contract/contract \
		test/contract/failing/libtide-fi.la tools/fi_tide_stat
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS TESTS='test/unit/unit test/contract/over-shm' \
		check_PROGRAMS= check_LTLIBRARIES= VERBOSE=yes
else
	@echo 'These tests need Criterion.' >&2; exit 1
endif

# The contract tests over shared memory, where the fast path is, on the plugin that is installed.
check-release:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS=test/contract/over-shm \
		tested_providerdir='$(built_providerdir)'

check-threads:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(thread_tests)'

# The cases of the last `make check`, counted.
summary:
	@$(srcdir)/test/summarize $(TEST_LOGS)

# For tools that read the sources as the compiler does.
compile-flags:
	@echo $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CFLAGS)

# For clangd, which looks for it at the top of the sources.
compile_commands.json: config.h
	$(AM_V_GEN)find '$(abs_srcdir)/prov' '$(abs_srcdir)/test' '$(abs_srcdir)/tools' -name '*.c' | \
		sort | sed -e 's|.*|{"directory": "$(abs_builddir)", "file": "&",\n "command": "cc $(DEFS) $(AM_CPPFLAGS) $(AM_CFLAGS) -c &"},|' \
			-e '1s/^/[/' -e '$$s/,$$/]/' >'$(srcdir)/$@'

.PHONY: programs check-quick check-release check-threads summary compile-flags compile_commands.json
