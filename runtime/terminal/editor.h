/* Editing a line at the terminal. libedit, in a module loaded at first use, does it. */
#ifndef GRAIN_EDITOR_H
#define GRAIN_EDITOR_H

#include "bindings/terminal.h"

/* What the module offers. bindings/terminal.h describes the functions. */
typedef struct gr_editor {
    bool (*open)(void);
    void (*remember)(const char *entry);
    void (*begin)(const char *prompt);
    grb_edit_event (*edit)(const char **text);
    void (*complete)(const char *insertion, const char *listing);
} gr_editor;

#endif
