AC_PREREQ([2.69])
AC_INIT([tide], [1.0.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_tide.h])
AC_CONFIG_AUX_DIR([.autotools])
AC_CONFIG_MACRO_DIRS([.autotools])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects nostdinc tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
AC_PROG_CC
LT_INIT([disable-static pic-only])
AC_CHECK_SIZEOF([void *])
AS_IF([test "$ac_cv_sizeof_void_p" != 8], [AC_MSG_ERROR([tide needs a 64-bit target])])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

dnl TIDE_TRY_FLAG(FLAG, VARIABLE, [OTHERWISE]): appends FLAG if a program links with it.
AC_DEFUN([TIDE_TRY_FLAG], [
	AC_MSG_CHECKING([whether $CC accepts $1])
	tide_saved_CFLAGS=$CFLAGS
	CFLAGS="$CFLAGS -Werror $1"
	AC_LINK_IFELSE([AC_LANG_SOURCE([int main(void) { return 0; }])],
		[tide_accepted=yes], [tide_accepted=no])
	CFLAGS=$tide_saved_CFLAGS
	AC_MSG_RESULT([$tide_accepted])
	AS_IF([test $tide_accepted = yes], [AS_VAR_APPEND([$2], [" $1"])], [$3])
])

dnl TIDE_OPTIONAL(OPTION, NAME, MODULES, HELP): a library that is used if it is there.
dnl Sets have_OPTION, NAME_CFLAGS and NAME_LIBS, and HAVE_NAME as a macro and a conditional.
AC_DEFUN([TIDE_OPTIONAL], [
	AC_ARG_WITH([$1], [AS_HELP_STRING([--without-$1], [$4])], [], [with_$1=check])
	have_$1=no
	AS_IF([test "$with_$1" != no], [PKG_CHECK_MODULES([$2], [$3], [have_$1=yes], [:])])
	AS_IF([test $have_$1 = yes], [AC_DEFINE([HAVE_$2], [1], [Define to use $3.])],
	      [test "$with_$1" = yes], [AC_MSG_ERROR([--with-$1 needs $3])])
	AM_CONDITIONAL([HAVE_$2], [test $have_$1 = yes])
])

# libfabric

AC_ARG_WITH([libfabric],
	[AS_HELP_STRING([--with-libfabric=DIR], [build for the libfabric installed under DIR])],
	[], [with_libfabric=yes])
AS_CASE([$with_libfabric],
	[yes], [],
	[/*], [
		libfabric_pc=
		for dir in "$with_libfabric"/lib64 "$with_libfabric"/lib "$with_libfabric"/lib/*; do
			test -f "$dir/pkgconfig/libfabric.pc" && libfabric_pc=$dir/pkgconfig
		done
		AS_IF([test -z "$libfabric_pc"],
		      [AC_MSG_ERROR([there is no libfabric.pc under $with_libfabric])])
		export PKG_CONFIG_PATH="$libfabric_pc${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
		ac_default_prefix=$with_libfabric
	],
	[AC_MSG_ERROR([--with-libfabric takes an absolute directory])])
PKG_CHECK_MODULES([LIBFABRIC], [libfabric >= 1.17])
libfabric_version=$($PKG_CONFIG --modversion libfabric)
libfabric_libdir=$($PKG_CONFIG --variable=libdir libfabric)
AC_SUBST([libfabric_prefix], [$($PKG_CONFIG --variable=prefix libfabric)])
AC_SUBST([libfabric_providerdir], [$libfabric_libdir/libfabric])
AS_IF([test "$with_libfabric" != yes], [
	LIBFABRIC_CFLAGS="-isystem $($PKG_CONFIG --variable=includedir libfabric)"
	LIBFABRIC_LIBS="$LIBFABRIC_LIBS -Wl,-rpath,$libfabric_libdir"
])

# The plugin goes where libfabric looks for it, unless the user has chosen another place.
AC_ARG_WITH([providerdir],
	[AS_HELP_STRING([--with-providerdir=DIR], [install the plugin in DIR
		@<:@libfabric's own folder; LIBDIR/libfabric with another prefix@:>@])],
	[providerdir=$withval],
	[AS_CASE(["$prefix:$exec_prefix:$libdir"],
		['NONE:NONE:${exec_prefix}/lib' | "$libfabric_prefix"':NONE:${exec_prefix}/lib'],
		[providerdir=$libfabric_providerdir],
		[providerdir='${libdir}/libfabric'])])
AC_SUBST([providerdir])

# Optional libraries

TIDE_OPTIONAL([libsodium], [LIBSODIUM], [libsodium], [leave out authorization keys])
TIDE_OPTIONAL([verbs], [VERBS], [libibverbs >= 1.13 librdmacm], [leave out the RDMA transport])
TIDE_OPTIONAL([criterion], [CRITERION], [criterion], [leave out the tests that need Criterion])

# Compiler flags

AC_DEFINE([_GNU_SOURCE], [1], [tide uses Linux's own system calls.])
TIDE_TRY_FLAG([-std=c11], [TIDE_CFLAGS], [AC_MSG_ERROR([tide needs a C11 compiler])])
TIDE_CFLAGS="$TIDE_CFLAGS -pthread -Wall -Wextra -Wstrict-prototypes -Wmissing-prototypes"
# On x86-64, compilers use the 16-byte compare-and-swap only if they are told to.
TIDE_TRY_FLAG([-mcx16], [TIDE_CFLAGS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [TIDE_CFLAGS="$TIDE_CFLAGS -Werror"])

AC_ARG_ENABLE([sanitizer],
	[AS_HELP_STRING([--enable-sanitizer=address|thread],
		[build with AddressSanitizer and UBSan, or with ThreadSanitizer])],
	[], [enable_sanitizer=no])
AS_CASE([$enable_sanitizer],
	[address], [sanitizer_flags="-fsanitize=address,undefined -fno-sanitize-recover=all"],
	[thread], [sanitizer_flags=-fsanitize=thread],
	[no], [],
	[AC_MSG_ERROR([--enable-sanitizer takes address or thread])])
AS_IF([test "$enable_sanitizer" != no], [
	TIDE_TRY_FLAG([$sanitizer_flags -fno-omit-frame-pointer], [TIDE_CFLAGS],
		[AC_MSG_ERROR([$CC cannot build with the $enable_sanitizer sanitizer])])
])
AC_SUBST([SANITIZER], [$enable_sanitizer])
AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizer" != no])

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug],
		[build the installed plugin as the tests' copy is always built: with assertions,
		and without link-time optimization (a sanitizer implies this)])])
AS_IF([test "$enable_sanitizer" != no], [enable_debug=yes])
AM_CONDITIONAL([DEBUG], [test "$enable_debug" = yes])
AS_IF([test "$enable_debug" != yes], [
	RELEASE_CFLAGS=-DNDEBUG
	TIDE_TRY_FLAG([-flto=auto], [RELEASE_CFLAGS], [TIDE_TRY_FLAG([-flto], [RELEASE_CFLAGS])])
	TIDE_TRY_FLAG([-fno-plt], [RELEASE_CFLAGS])
	# Paired into vector loads, fields that were just stored one by one stall the pipeline.
	TIDE_TRY_FLAG([-fno-tree-slp-vectorize], [RELEASE_CFLAGS])
])
# libfabric unloads its plugins at exit, when other threads may still be running tide's code.
PLUGIN_LDFLAGS=-Wl,-z,nodelete
# A sanitizer's runtime may come from the program, so its symbols stay undefined.
AS_IF([test "$enable_sanitizer" = no], [TIDE_TRY_FLAG([-Wl,-z,defs], [PLUGIN_LDFLAGS])])
AC_SUBST([TIDE_CFLAGS])
AC_SUBST([RELEASE_CFLAGS])
AC_SUBST([PLUGIN_LDFLAGS])

AC_CONFIG_FILES([Makefile tide.pc:include/tide.pc.in])
AC_OUTPUT

AC_MSG_NOTICE([tide $PACKAGE_VERSION
  libfabric           $libfabric_version in $libfabric_libdir
  plugin folder       $providerdir
  RDMA transport      $have_verbs
  authorization keys  $have_libsodium
  Criterion tests     $have_criterion])
