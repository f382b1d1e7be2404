// The table in which a person labels rows. `review.py` is the kernel's side. Text is only ever added as text nodes.

const PAGE = 20; // rows that are in the page at once
const PATIENCE = 4000; // ms that the kernel has to save a label, after which no more are taken
const DIGITS = [..."1234567890"];
const UNSURE = "?"; // the key for "cannot tell"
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

class Review {
  #id = Math.random().toString(36).slice(2);
  #sent = 0;
  #unsaved = new Map(); // by the number of the message
  #refusal = "";

  constructor(model) {
    this.model = model;
    this.sheet = model.get("sheet");
    this.keys = keysFor(this.sheet.choices);
    this.at = Math.max(0, model.get("labels").indexOf(""));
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
    this.#fill();
  }

  #header() {
    const { title, by, isRandom, rows, units } = this.sheet;
    const count = `${rows.length.toLocaleString("en")} of ${units.toLocaleString("en")} rows`;
    const how = isRandom ? `${count}, drawn at random. The model's labels are hidden.` : `${count}. This is not a random sample.`;
    const top = h("div", "ok-title", h("b", "", title), h("span", "ok-dim", `as ${by}`), this.progress);
    return h("div", "ok-header", top, this.bar, h("div", "ok-dim", how), this.gaps);
  }

  #help() {
    const label = this.keys.length ? `${this.keys.join(" ")}: label and go on` : "Enter: label and go on";
    const clear = this.keys.length ? "Backspace: take a label back" : "an empty box takes a label back";
    const unsure = this.sheet.cannotTell ? ` · ${UNSURE}${this.keys.length ? "" : " and Enter"}: ${this.sheet.cannotTell}` : "";
    return h("div", "ok-help ok-dim", `Click a row, then use the keys. ${label}${unsure} · ↑ ↓: move · ${clear}`);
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

  #onKey(event) {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -PAGE, PageDown: PAGE }[event.key];
    const meant = (text) => (text.trim() === UNSURE && !this.sheet.choices.includes(UNSURE) && this.sheet.cannotTell) || text;
    const choice = event.key === UNSURE ? this.sheet.cannotTell : this.sheet.choices[this.keys.indexOf(event.key)];
    const isTyped = event.target.tagName === "INPUT";
    if (step) this.#go(this.at + step);
    else if (event.repeat && (!isTyped || event.key === "Enter")) return; // a key that is held would label unread rows
    else if (isTyped && event.key === "Enter") this.#give(this.at, meant(event.target.value));
    else if (!isTyped && choice) this.#give(this.at, choice);
    else if (!isTyped && ["Backspace", "Delete"].includes(event.key)) this.#give(this.at, "");
    else return;
    event.preventDefault();
  }

  #give(row, text) {
    if (this.#isSilent) return;
    this.#refusal = "";
    this.#unsaved.set(++this.#sent, { row, text, time: Date.now() });
    setTimeout(() => this.draw(), PATIENCE + 50);
    this.#go(text.trim() ? row + 1 : row);
    try {
      this.model.send({ view: this.#id, number: this.#sent, row, text });
    } catch {
      this.receive({ view: this.#id, answers: this.#sent, refusal: "The kernel has been restarted, so run this cell again." });
    }
  }

  receive({ view, answers, refusal }) {
    const given = view === this.#id && this.#unsaved.get(answers);
    if (!given) return;
    this.#unsaved.delete(answers);
    if (refusal) this.#refusal = `Row ${given.row + 1} was not saved. ${refusal.replaceAll("`", "")}`;
    refusal ? this.#go(given.row) : this.draw();
  }

  #go(row) {
    this.at = Math.max(0, Math.min(row, this.sheet.rows.length - 1));
    if (this.at < this.first || this.at >= this.first + PAGE) this.#fill();
    this.draw();
    const { element, input } = this.shown[this.at - this.first];
    (input ?? this.list).focus({ preventScroll: true });
    this.list.scrollTop = element.offsetTop - Math.max(0, (this.list.clientHeight - element.offsetHeight) / 2);
  }

  #fill() {
    this.first = this.at - (this.at % PAGE);
    this.shown = this.sheet.rows.slice(this.first, this.first + PAGE).map((row, place) => this.#row(row, this.first + place));
    this.list.replaceChildren(...this.shown.map((one) => one.element));
    this.draw();
  }

  #row({ fields, answers }, row) {
    const cells = fields.map(([name, text]) => h("div", "ok-cell", fields.length > 1 && h("span", "ok-dim", name), h("span", "", text)));
    const said = answers.map(([answer, times]) => (answers.length > 1 || times > 1 ? `${answer} ×${times}` : answer));
    const offers = this.keys.map((key, place) => [key, this.sheet.choices[place]]);
    if (this.sheet.cannotTell) offers.push([UNSURE, this.sheet.cannotTell]);
    const buttons = offers.map(([key, choice]) => {
      const button = h("button", "ok-choice", key !== choice && h("kbd", "", key), choice);
      return Object.assign(button, { type: "button", value: choice, tabIndex: -1, onclick: () => this.#give(row, choice) });
    });
    const input = this.keys.length ? null : Object.assign(h("input", ""), { ariaLabel: `Label of row ${row + 1}` });
    const offered = input && this.sheet.choices.length > 0 && h("div", "ok-dim", this.sheet.choices.join(", "));
    const mark = h("span", "ok-mark");
    const side = h("div", "ok-side", h("div", "ok-choices", input, ...buttons), offered, said.length > 0 && h("div", "ok-dim", `Model: ${said.join(", ")}`));
    const element = h("div", "ok-unit", h("span", "ok-dim", String(row + 1)), h("div", "ok-input", ...cells), side, mark);
    element.role = "listitem";
    element.addEventListener("pointerdown", () => {
      this.at = row;
      this.draw();
    });
    element.addEventListener("click", () => this.at === row && getSelection().isCollapsed && input?.focus());
    input?.addEventListener("focus", () => {
      this.at = row;
      this.draw();
    });
    return { element, buttons, input, mark, drawn: null };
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
    this.shown.forEach((one, place) => {
      const row = this.first + place;
      const label = unsaved.get(row) ?? saved[row];
      one.element.ariaCurrent = String(row === this.at);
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
}

export default { render };
