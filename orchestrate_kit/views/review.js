// The table in which a person labels rows. `review.py` is the kernel's side. Text is only ever added as text nodes.

const PAGE = 20; // rows that are in the page at once
const PATIENCE = 4000; // ms that the kernel has to save a label, after which no more are taken
const LINE = 60; // pixels that an arrow key scrolls a long text by
const DIGITS = [..."1234567890"];
const UNSURE = "?"; // the key for "cannot tell"
const AT_END = "That was the last row. To change a label, click its row.";
const NO_UNDO = "There is no label to undo. Delete clears that of the current row.";
const CUT = "The rest of this text has not come from the kernel yet.";
const SILENT = "The kernel has not answered, so the labels marked … are not saved yet. " +
  "If it has been restarted, run this cell again.";

function h(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

/** A choice that is a digit is its own key. Otherwise they are numbered, or typed if there are too many. */
function keysFor(choices) {
  if (choices.length > DIGITS.length) return [];
  return choices.every((choice) => DIGITS.includes(choice)) ? choices : DIGITS.slice(0, choices.length);
}

/** The top and bottom of the part of an element that is on screen, within all the scrolling boxes around it. */
function onScreen(element) {
  let { top, bottom } = element.getBoundingClientRect();
  for (let outer = element.parentElement; outer && outer !== document.body; outer = outer.parentElement) {
    if (getComputedStyle(outer).overflowY === "visible") continue;
    const box = outer.getBoundingClientRect();
    [top, bottom] = [Math.max(top, box.top), Math.min(bottom, box.bottom)];
  }
  return { top: Math.max(top, 0), bottom: Math.min(bottom, innerHeight) };
}

function heightOnScreen(element) {
  const { top, bottom } = onScreen(element);
  return Math.max(0, bottom - top);
}

// A key labels the current row, `at`, and only while that row's choices are on screen. Scrolling makes the row that is
// being read the current one. When there is no row to go on to, none is current, so one key too many changes nothing.
class Review {
  #id = Math.random().toString(36).slice(2);
  #sent = 0;
  #unsaved = new Map(); // by the number of the message
  #refusal = "";
  #hint = "";
  #history = []; // for undoing: the row of each label given here, with the label that it had before
  #hasTyped = false; // in the current row's box, where Backspace then only edits
  #isAtEnd = false;

  constructor(model) {
    this.model = model;
    this.sheet = model.get("sheet");
    this.keys = keysFor(this.sheet.choices);
    this.at = Math.max(0, model.get("labels").indexOf(""));
    this.#isAtEnd = !model.get("labels").includes("");
    this.hint = h("div", "ok-caution");
    this.progress = h("span", "ok-spend");
    this.progress.role = "status";
    this.bar = h("div", "ok-bar");
    this.gaps = h("div", "ok-gaps");
    this.problem = h("div", "ok-error");
    this.problem.role = "alert";
    this.list = Object.assign(h("div", "ok-sheet"), { tabIndex: 0, role: "list", ariaLabel: "Rows to label" });
    this.element = h("div", "ok-root ok-review", this.#header(), this.problem, this.list, this.#help());
    this.element.dataset.lmSuppressShortcuts = "true";
    this.element.addEventListener("keydown", (event) => this.#onKey(event));
    this.element.addEventListener("input", () => (this.#hasTyped = true));
    this.#fill();
  }

  #header() {
    const { title, by, isRandom, rows, units, hidden, warnings } = this.sheet;
    const count = `${rows.length.toLocaleString("en")} of ${units.toLocaleString("en")} rows`;
    const how = isRandom ? `${count}, drawn at random. The model's labels are hidden.` : `${count}. This is not a random sample.`;
    const top = h("div", "ok-title", h("b", "", title), h("span", "ok-dim", `as ${by}`), this.progress);
    const unseen = hidden.length > 0 && ` Hidden columns: ${hidden.join(", ")}. To see what an earlier task made, add --show COLUMN.`;
    const cautions = warnings.map((text) => h("div", "ok-caution", text));
    return h("div", "ok-header", top, this.bar, h("div", "ok-dim", how, unseen), ...cautions, this.gaps);
  }

  #help() {
    const label = this.keys.length ? `${this.keys.join(" ")}: label and go on` : "Enter: label and go on";
    const clear = this.keys.length ? "Delete: clear · ← →: other pages" : "an empty box clears a label";
    const unsure = this.sheet.cannotTell ? ` · ${UNSURE}${this.keys.length ? "" : " and Enter"}: ${this.sheet.cannotTell}` : "";
    return h("div", "ok-help ok-dim", `Click a row, then use the keys. ${label}${unsure} · ↑ ↓: scroll · Backspace: undo · ${clear}`, this.hint);
  }

  /** What the rows of a random sample that have no label will cost. `reached` is the labels up to the last answer. */
  #aboutGaps(reached) {
    const count = (text) => reached.filter((label) => label === text).length;
    const counts = [[count(this.sheet.cannotTell), this.sheet.cannotTell], [count(""), "skipped"]].filter(([number]) => number);
    if (!counts.length) return "";
    const points = (100 * counts.reduce((sum, [number]) => sum + number, 0)) / reached.length;
    return `${counts.map((pair) => pair.join(" ")).join(", ")}. Rows with no label could have any, so they widen the ` +
      `interval of a share or of accuracy by up to about ${Number(points.toPrecision(2))} percentage points.`;
  }

  get #isSilent() {
    return [...this.#unsaved.values()].some((one) => Date.now() - one.time > PATIENCE);
  }

  get #current() {
    return this.shown[this.at - this.first];
  }

  #labelOf(row) {
    return [...this.#unsaved.values()].findLast((one) => one.row === row)?.text ?? this.model.get("labels")[row];
  }

  #onKey(event) {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const { key, repeat, target } = event;
    const isTyped = target.tagName === "INPUT";
    const direction = { ArrowUp: -1, ArrowDown: 1, PageUp: -1, PageDown: 1 }[key];
    const pages = !isTyped && { ArrowLeft: -1, ArrowRight: 1 }[key];
    const text = isTyped ? this.#typedLabel(key, target.value) : this.#chosenLabel(key);
    if (direction) this.#move(direction, key.startsWith("Page"));
    else if (pages) this.#go(this.first + pages * PAGE);
    else if (repeat) return isTyped && key !== "Enter" ? undefined : event.preventDefault(); // it would label unread rows
    else if (key === "Backspace" && !(isTyped && (target.value || this.#hasTyped))) this.#undo();
    else if (text === undefined) return;
    else if (this.#isAtEnd) this.#say(AT_END);
    else if (this.#hasChoicesOnScreen()) this.#give(this.at, text);
    else this.#reveal();
    event.preventDefault();
  }

  #chosenLabel(key) {
    if (key === "Delete") return "";
    return (key === UNSURE ? this.sheet.cannotTell : this.sheet.choices[this.keys.indexOf(key)]) ?? undefined;
  }

  #typedLabel(key, text) {
    if (key !== "Enter") return undefined;
    return (text.trim() === UNSURE && !this.sheet.choices.includes(UNSURE) && this.sheet.cannotTell) || text;
  }

  #say(hint) {
    this.#hint = hint;
    this.draw();
  }

  #give(row, text) {
    if (this.#isSilent) return;
    const before = this.#labelOf(row);
    this.#history.push({ row, before, number: this.#sent + 1 });
    this.#save(row, text);
    const isAllDone = !before && this.sheet.rows.every((_, other) => this.#labelOf(other));
    if (this.#refusal || !text.trim()) this.#go(row);
    else if (row + 1 < this.sheet.rows.length && !isAllDone) this.#go(row + 1);
    else {
      [this.at, this.#isAtEnd] = [row, true];
      this.list.focus({ preventScroll: true });
      this.#say("");
    }
  }

  #undo() {
    if (this.#isSilent) return;
    if (!heightOnScreen(this.list)) return this.#reveal();
    const last = this.#history.pop();
    if (!last) return this.#say(NO_UNDO);
    this.#save(last.row, last.before);
    this.#go(last.row);
  }

  #save(row, text) {
    this.#refusal = "";
    this.#unsaved.set(this.#sent + 1, { row, text, time: Date.now() });
    setTimeout(() => this.draw(), PATIENCE + 50);
    this.#send(row, text);
  }

  #send(row, text) {
    try {
      this.model.send({ view: this.#id, number: ++this.#sent, row, text });
    } catch {
      this.receive({ view: this.#id, answers: this.#sent, refusal: "The kernel has been restarted, so run this cell again." });
    }
  }

  receive({ view, answers, refusal, row, whole }) {
    if (view !== this.#id) return;
    if (whole) {
      this.sheet.rows[row] = whole;
      return this.shown[row - this.first]?.write();
    }
    const given = this.#unsaved.get(answers);
    if (!given) return;
    this.#unsaved.delete(answers);
    if (!refusal) return this.draw();
    this.#history = this.#history.filter((one) => one.number !== answers);
    this.#refusal = `Row ${given.row + 1} was not saved. ${refusal.replaceAll("`", "")}`;
    this.#go(given.row);
  }

  /** Scrolls through the current row if more of it lies that way, and otherwise goes on by a row or a screenful. */
  #move(direction, isByPage) {
    if (this.#isAtEnd) return this.#go(this.at);
    const [row, view] = [this.#current.element.getBoundingClientRect(), this.list.getBoundingClientRect()];
    const rest = direction > 0 ? row.bottom - view.bottom : view.top - row.top;
    if (rest > 2) {
      this.list.scrollTop += direction * Math.min(rest + 1, isByPage ? 0.85 * view.height : LINE);
      return this.#reveal();
    }
    const onward = this.shown.filter((one, place) => direction * (this.first + place - this.at) > 0 && this.#share(one) > 0.99);
    const next = this.at + direction * (1 + (isByPage ? onward.length : 0));
    if (this.sheet.rows[this.at + direction]) this.#go(next);
  }

  /** How much of a row is on screen, as a share of the most that could be. */
  #share({ element }) {
    return heightOnScreen(element) / Math.min(element.offsetHeight, heightOnScreen(this.list)) || 0;
  }

  #hasChoicesOnScreen() {
    const { choices } = this.#current;
    return heightOnScreen(choices) >= Math.min(choices.offsetHeight, this.list.clientHeight / 2) - 2;
  }

  #reveal() {
    this.list.scrollIntoView({ block: "nearest" });
    if (!this.#hasChoicesOnScreen()) this.#current.choices.scrollIntoView({ block: "nearest" });
  }

  /** After any scrolling: if the current row has mostly left the screen, the nearest that has not takes its place. */
  follow() {
    if (this.#isAtEnd || !heightOnScreen(this.list) || this.#share(this.#current) >= 0.5) return;
    const rows = this.shown.flatMap((one, place) => (this.#share(one) >= 0.5 ? [this.first + place] : []));
    if (!rows.length) return;
    const hasFocus = this.list.contains(document.activeElement);
    this.#select(rows[0] > this.at ? rows[0] : rows.at(-1));
    if (hasFocus) this.#current.input?.focus({ preventScroll: true });
  }

  #select(row) {
    this.#hasTyped &&= row === this.at && !this.#isAtEnd;
    [this.at, this.#isAtEnd] = [row, false];
    if (row < this.first || row >= this.first + PAGE) this.#fill();
    this.#say("");
  }

  #go(row) {
    this.#select(Math.max(0, Math.min(row, this.sheet.rows.length - 1)));
    const { element, input } = this.#current;
    (input ?? this.list).focus({ preventScroll: true });
    this.list.scrollTop = element.offsetTop - Math.max(0, (this.list.clientHeight - element.offsetHeight) / 2);
    this.#reveal();
  }

  #fill() {
    this.first = this.at - (this.at % PAGE);
    const rows = this.sheet.rows.slice(this.first, this.first + PAGE);
    this.shown = rows.map((_, place) => this.#row(this.first + place));
    this.list.replaceChildren(...this.shown.map((one) => one.element));
    rows.forEach(({ isCut }, place) => isCut && this.#send(this.first + place, null));
    this.draw();
  }

  #write(row, text, model) {
    const { fields, answers, isCut } = this.sheet.rows[row];
    const cells = fields.map(([name, cell]) => h("div", "ok-cell", fields.length > 1 && h("span", "ok-dim", name), h("span", "", cell)));
    text.replaceChildren(...cells, ...(isCut ? [h("div", "ok-caution", CUT)] : []));
    const said = answers.map(([answer, times]) => (answers.length > 1 || times > 1 ? `${answer} ×${times}` : answer));
    model.textContent = said.length ? `Model: ${said.join(", ")}` : "";
  }

  #row(row) {
    const offers = this.keys.map((key, place) => [key, this.sheet.choices[place]]);
    if (this.sheet.cannotTell) offers.push([UNSURE, this.sheet.cannotTell]);
    const buttons = offers.map(([key, choice]) => {
      const button = h("button", "ok-choice", key !== choice && h("kbd", "", key), choice);
      return Object.assign(button, { type: "button", value: choice, tabIndex: -1, onclick: () => this.#give(row, choice) });
    });
    const input = this.keys.length ? null : Object.assign(h("input", ""), { ariaLabel: `Label of row ${row + 1}` });
    const offered = input && this.sheet.choices.length > 0 && h("div", "ok-dim", this.sheet.choices.join(", "));
    const [text, model, mark] = [h("div", "ok-input"), h("div", "ok-dim"), h("span", "ok-mark")];
    const choices = h("div", "ok-choices", input, ...buttons);
    const element = h("div", "ok-unit", h("span", "ok-dim", String(row + 1)), text, h("div", "ok-side", choices, offered, model), mark);
    element.role = "listitem";
    element.addEventListener("pointerdown", () => this.#select(row));
    element.addEventListener("click", () => {
      if (this.at === row && !this.#isAtEnd && getSelection().isCollapsed) input?.focus({ preventScroll: true });
    });
    input?.addEventListener("focus", () => this.#select(row));
    const write = () => this.#write(row, text, model);
    write();
    return { element, choices, buttons, input, mark, write, drawn: null };
  }

  draw() {
    const saved = this.model.get("labels");
    const unsaved = new Map([...this.#unsaved.values()].map((one) => [one.row, one.text]));
    const done = saved.filter(Boolean).length;
    this.progress.textContent = `${done.toLocaleString("en")} of ${saved.length.toLocaleString("en")} labelled`;
    this.bar.replaceChildren(...[done, saved.length - done].map((count, place) => {
      const part = h("i", place ? "ok-queued" : "ok-saved");
      part.style.cssText = count ? `flex: ${count}` : "display: none";
      return part;
    }));
    const reached = this.sheet.isRandom ? saved.slice(0, saved.findLastIndex(Boolean) + 1) : [];
    this.gaps.textContent = this.#aboutGaps(reached);
    this.problem.textContent = this.#isSilent ? SILENT : this.#refusal;
    this.hint.textContent = this.#hint;
    this.shown.forEach((one, place) => {
      const row = this.first + place;
      const label = unsaved.get(row) ?? saved[row];
      one.element.ariaCurrent = String(row === this.at && !this.#isAtEnd);
      one.mark.textContent = unsaved.has(row) ? "…" : label ? "✓" : "";
      one.element.classList.toggle("ok-passed-over", !label && row < reached.length);
      one.buttons.forEach((button) => (button.ariaPressed = String(button.value === label)));
      if (one.input && one.drawn !== label) one.input.value = one.drawn = label;
    });
  }
}

function render({ model, el }) {
  const review = new Review(model);
  model.on("msg:custom", (message) => review.receive(message));
  model.on("change:labels", () => review.draw());
  el.append(review.element);
  requestAnimationFrame(() => (review.list.scrollTop = review.shown[review.at - review.first].element.offsetTop));
  const follow = () => review.follow();
  document.addEventListener("scroll", follow, { capture: true, passive: true });
  return () => document.removeEventListener("scroll", follow, { capture: true });
}

export default { render };
