# Based on aws/aws-ofi-nccl's configure.ac at d6bde377361e, and its src/Makefile.am at 02d5160a3af6.
# Like the upstream archives, this tree has no configure script.
AC_INIT([aws-ofi-nccl], [stand-in])
AM_INIT_AUTOMAKE([foreign])
AC_PROG_CC
LT_INIT([disable-static])
test -z "$ac_unrecognized_opts" || AC_MSG_ERROR([upstream has no option $ac_unrecognized_opts])
AC_ARG_ENABLE([tests])
AC_ARG_ENABLE([platform-aws])
AC_ARG_WITH([cuda], [], [CPPFLAGS="$CPPFLAGS -I$withval/include"])
AC_ARG_WITH([hwloc], [], [CPPFLAGS="$CPPFLAGS -I$withval/include" LIBS="$LIBS -L$withval/lib -lhwloc"])
AC_ARG_WITH([libfabric], [], [CPPFLAGS="$CPPFLAGS -I$withval/include" LIBS="$LIBS -L$withval/lib -lfabric"])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
