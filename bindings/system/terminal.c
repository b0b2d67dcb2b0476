/* What the REPL needs of the terminal and the system. */
#include "bindings/system/terminal.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/core/module.h"
#include "runtime/terminal/editor.h"

bool grb_is_terminal(void *file) { return isatty(fileno(file)); }

static const gr_editor *editor;

bool grb_open_editor(void) {
    const char *why;
    editor = gr_find_module("editor", &why);
    return editor && editor->open();
}

void grb_remember_line(const char *entry) { editor->remember(entry); }

void grb_begin_line(const char *prompt) { editor->begin(prompt); }

const char *grb_edit_line(const char **text) {
    static const char *const names[] = {[GR_ENTERED] = "enter",
                                        [GR_COMPLETING] = "tab",
                                        [GR_CANCELLED] = "cancel",
                                        [GR_END_OF_INPUT] = "end"};
    return names[editor->edit(text)];
}

void grb_complete_line(const char *insertion, const char *listing) {
    editor->complete(insertion, listing);
}

void grb_create_private(const char *path) {
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file >= 0) close(file);
}

const char *grb_matching_path(const char *pattern, int index) {
    static glob_t found;
    if (index == 0) {
        globfree(&found);
        found = (glob_t){0};
        glob(pattern, GLOB_MARK, NULL, &found);
    }
    return (size_t)index < found.gl_pathc ? found.gl_pathv[index] : NULL;
}
