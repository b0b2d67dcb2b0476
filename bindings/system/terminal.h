/* The terminal, for lua/grain/ffi/terminal.lua. It is not public. */
#pragma once

#include "bindings/bridge.h"

/* `file` is an open FILE. */
bool grb_is_terminal(void *file);

/* ---- The line editor ---- */

/* False without libedit or a terminal. The functions below need it to have succeeded. */
bool grb_open_editor(void);
void grb_remember_line(const char *entry);
void grb_begin_line(const char *prompt);
/* Edits until an event: "enter", "cancel", "end" or "tab". At Tab, `text` is what precedes the
 * cursor and the line stays open. */
const char *grb_edit_line(const char **text);
/* Answers Tab: types `insertion`, and shows `listing` above the line. Either may be empty. */
void grb_complete_line(const char *insertion, const char *listing);

/* ---- Files ---- */

/* Creates a file that only its owner can read, unless it exists. */
void grb_create_private(const char *path);
/* Path `index`, from 0, of those that match a shell pattern; NULL after the last. Index 0 starts
 * the search. A folder ends in a slash. */
const char *grb_matching_path(const char *pattern, int index);
