#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "hugectr", "hugectr python interface"};
PyMODINIT_FUNC PyInit_hugectr(void) { return PyModule_Create(&module); }
