/* A fatbin that an instruction addresses, so that no relocation points to it. */
__asm__(".pushsection .nv_fatbin, \"a\"\n.balign 8\nfixed_fatbin: .incbin \"fixed.fatbin\"\n.popsection");
extern const unsigned fixed_fatbin __attribute__((visibility("hidden")));

int fixed_fatbin_is_in_place(void) { return fixed_fatbin == 0xBA55ED50; }
