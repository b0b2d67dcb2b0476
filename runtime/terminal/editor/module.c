/* The line editor. libedit runs one key at a time, so that Tab can return to Lua for its
 * completions, with the line intact, rather than call back. */
#include <histedit.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "runtime/core/error.h"
#include "runtime/terminal/editor.h"

enum { MAX_ENTRIES = 1000, POLL_MS = 200, CONTROL_D = 4, ESCAPE = 27 };

static EditLine *editor;
static History *entries;
static FILE *screen;
static bool has_escapes;
static char prompt[32];
static gr_edit_event event;
static wchar_t last_key;

static char *prompt_of(EditLine *unused) {
    (void)unused;
    return prompt;
}

static void send_escape(const char *sequence) {
    if (has_escapes) fputs(sequence, screen);
    fflush(screen);
}

/* While it is on, the terminal marks where pasted text starts and ends. */
static void mark_pastes(bool on) { send_escape(on ? "\033[?2004h" : "\033[?2004l"); }

/* ---- Signals, while a line is being edited ---- */

static const int heard[] = {SIGINT, SIGWINCH, SIGCONT};
enum { HEARD = sizeof heard / sizeof *heard };
static struct sigaction usual[HEARD];
static volatile sig_atomic_t arrived[NSIG];

static void note(int number) { arrived[number] = true; }

static bool take(int number) {
    bool had = arrived[number];
    if (had) arrived[number] = false;
    return had;
}

/* False at Ctrl-C. */
static bool wait_for_key(void) {
    struct pollfd input = {STDIN_FILENO, POLLIN};
    do {
        if (take(SIGINT)) return false;
        if (take(SIGWINCH)) el_resize(editor);
        if (take(SIGCONT)) { /* after Ctrl-Z, the shell has had the terminal */
            el_set(editor, EL_PREP_TERM, 0);
            el_set(editor, EL_PREP_TERM, 1);
            mark_pastes(true);
            el_set(editor, EL_REFRESH);
        }
    } while (poll(&input, 1, POLL_MS) <= 0 || arrived[SIGINT]);
    return true;
}

/* It reads no further than it must, since what is typed ahead may be for the user's program. */
static int read_key(EditLine *unused, wchar_t *key) {
    (void)unused;
    mbstate_t state = {0};
    size_t used;
    do {
        char byte;
        if (!wait_for_key()) event = GR_CANCELLED;
        else if (read(STDIN_FILENO, &byte, 1) != 1) event = GR_END_OF_INPUT;
        if (event != GR_EDITING) return 0;
        used = mbrtowc(key, &byte, 1, &state);
        if (used == (size_t)-1) state = (mbstate_t){0};
    } while (used > 1);
    last_key = *key;
    return 1;
}

static unsigned char on_tab(EditLine *unused, int key) {
    (void)unused, (void)key;
    event = GR_COMPLETING;
    return CC_NORM;
}

/* Pasted text is inserted as it is, so that its tabs and newlines are not keys. */
static unsigned char on_paste(EditLine *unused, int start) {
    (void)unused, (void)start;
    static const wchar_t end[] = {ESCAPE, '[', '2', '0', '1', '~', 0};
    wchar_t key[2] = {0};
    for (int matched = 0; end[matched] && el_wgetc(editor, key) == 1;) {
        if (*key != end[matched]) { /* what looked like the end was text after all */
            for (int i = 0; i < matched; i++) el_winsertstr(editor, (wchar_t[]){end[i], 0});
            matched = 0;
        }
        if (*key == end[matched]) matched++;
        else el_winsertstr(editor, *key == '\r' ? L"\n" : key);
    }
    return CC_REFRESH;
}

static void bind_keys(void) {
    static const char *const keys[][2] = {
        {"^I", "grain-complete"},          {"\\e[200~", "grain-paste"},
        {"^R", "em-inc-search-prev"},      {"^W", "ed-delete-prev-word"},
        {"\\e[3~", "ed-delete-next-char"}, {"\\e[1~", "ed-move-to-beg"},
        {"\\e[4~", "ed-move-to-end"},      {"\\e[1;5C", "em-next-word"},
        {"\\e[1;5D", "ed-prev-word"},
    };
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_ADDFN, "grain-complete", "Complete a name", on_tab);
    el_set(editor, EL_ADDFN, "grain-paste", "Insert pasted text", on_paste);
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        el_set(editor, EL_BIND, keys[i][0], keys[i][1], NULL);
}

static bool open_editor(void) {
    screen = isatty(STDOUT_FILENO) ? stdout : stderr;
    if (!isatty(STDIN_FILENO) || !isatty(fileno(screen))) return false;
    const char *terminal = getenv("TERM");
    has_escapes = terminal && strcmp(terminal, "dumb") != 0;
    if (!setlocale(LC_CTYPE, "") || MB_CUR_MAX == 1) setlocale(LC_CTYPE, "C.UTF-8");
    editor = el_init("grain", stdin, screen, stderr);
    entries = history_init();
    if (!editor || !entries) return false;
    history(entries, &(HistEvent){0}, H_SETSIZE, MAX_ENTRIES);
    el_set(editor, EL_HIST, history, entries);
    el_set(editor, EL_PROMPT, prompt_of);
    el_wset(editor, EL_GETCFN, read_key);
    bind_keys();
    el_source(editor, NULL);
    return true;
}

static void remember(const char *entry) { history(entries, &(HistEvent){0}, H_ENTER, entry); }

static void begin(const char *text) {
    struct sigaction action = {.sa_handler = note};
    for (int i = 0; i < HEARD; i++) sigaction(heard[i], &action, &usual[i]);
    snprintf(prompt, sizeof prompt, "%s", text);
    mark_pastes(true);
    el_set(editor, EL_PREP_TERM, 1); /* before the prompt shows, or a fast key would echo twice */
    el_set(editor, EL_UNBUFFERED, 1);
}

static void end(void) {
    el_set(editor, EL_UNBUFFERED, 0);
    mark_pastes(false);
    if (event != GR_ENTERED) fputs(event == GR_CANCELLED ? "^C\n" : "\n", screen);
    if (event == GR_CANCELLED) send_escape("\033[J");
    fflush(screen);
    for (int i = 0; i < HEARD; i++) sigaction(heard[i], &usual[i], NULL);
}

static gr_edit_event edit(const char **text) {
    for (event = GR_EDITING; event == GR_EDITING;) {
        int count = 0;
        const wchar_t *line = el_wgets(editor, &count);
        if (event != GR_EDITING || count <= 0) continue;
        if (count == 1 && line[0] == CONTROL_D) event = GR_END_OF_INPUT;
        if (line[count - 1] == '\n' && (last_key == '\n' || last_key == '\r')) event = GR_ENTERED;
    }
    const LineInfo *line = el_line(editor);
    *(char *)(event == GR_COMPLETING ? line->cursor : line->lastchar) = '\0'; /* it is a copy */
    *text = line->buffer;
    if (event != GR_COMPLETING) end();
    return event;
}

static void complete(const char *insertion, const char *listing) {
    if (*listing) {
        fputc('\n', screen);
        send_escape("\033[J");
        fputs(listing, screen);
        el_set(editor, EL_REFRESH);
    }
    /* As though it were typed, which redraws. */
    if (*insertion) el_push(editor, insertion);
}

GR_FOR_MODULES const gr_editor gr_editor_module = {open_editor, remember, begin, edit, complete};
