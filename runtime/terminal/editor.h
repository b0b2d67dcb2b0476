/* Editing a line at the terminal. libedit, in a module loaded at first use, does it. */
#pragma once

#include <stdbool.h>

typedef enum gr_edit_event {
    GR_EDITING,
    GR_ENTERED,
    GR_COMPLETING,
    GR_CANCELLED,
    GR_END_OF_INPUT
} gr_edit_event;

/* What the module offers. bindings/system/terminal.h describes the functions. */
typedef struct gr_editor {
    bool (*open)(void);
    void (*remember)(const char *entry);
    void (*begin)(const char *prompt);
    gr_edit_event (*edit)(const char **text);
    void (*complete)(const char *insertion, const char *listing);
} gr_editor;
