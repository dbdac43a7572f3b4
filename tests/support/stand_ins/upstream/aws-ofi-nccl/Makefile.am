lib_LTLIBRARIES = libnccl-net-ofi.la
libnccl_net_ofi_la_SOURCES = plugin.c
libnccl_net_ofi_la_LDFLAGS = -module -avoid-version

install-exec-hook:
	ln -sf libnccl-net-ofi.so $(libdir)/libnccl-net.so
