"""Plain HPCCM recipes: files of `Stage0 += ...`, taken as they are."""
