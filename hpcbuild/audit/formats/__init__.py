"""Parsers for the formats of single files: ELF, fatbins, cubins, PTX, DWARF, SIF and package databases."""
