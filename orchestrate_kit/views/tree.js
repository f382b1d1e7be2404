// The live tree. `board.py` describes its conversation with the kernel.
//
// The kernel sends sections of a snapshot. All that a person does stays here: typing, focus, scrolling and folding.
// So an element that can hold any of those is made once and then only updated. Text is only ever added as text nodes.

const ROW = 26; // pixels, as in tree.css
const INDENT = 18;
const MOST_VISIBLE = 20; // rows
const ROWS_ABOVE = 35; // that are fetched above the visible ones
const TALLEST = 8e6; // pixels; browsers cannot scroll much further
const SETTLE = 500; // ms after a click or a move of the buttons, during which a click may not have been meant for them
const PATIENCE = 2500; // ms that the kernel has to answer
const SILENCE = 20000; // ms without a word, during a run, after which we say so
const MORE_CARDS = 10;
const KEPT_END = 5; // characters
const SAID_IN_THE_ROW = ["question", "failed", "deadlocked", "held", "stranded", "stale", "tolerated", "pilot"];
const GONE = ["restarting", "autorestarting", "dead"]; // states of a kernel
const ERROR_OUTPUT = ':is([data-mime-type$="jupyter.stderr"], [data-mime-type$="jupyter.error"])';
const BUSY = "A cell may be running, and this kernel holds clicks back until it ends. " +
  "`%plan run --background` leaves the kernel free.";

/** An element. `name` is a tag followed by its classes, as in "div.ok-row". */
function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

/** Like `fill`, but it leaves the element alone if `data` is as before, so that selected text stays selected. */
function draw(element, data, make) {
  const key = JSON.stringify(data);
  if (element.drawn !== key) fill(element, make());
  element.drawn = key;
}

/** Puts children in order without taking any out of the page, which would lose their focus. */
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, place) => parent.children[place] === child || parent.insertBefore(child, parent.children[place]));
}

const prose = (text) => text.split(/`([^`\n]+)`/).map((piece, place) => (place % 2 ? h("code", {}, piece) : piece));
const number = (value) => value.toLocaleString("en");
const link = (text, onclick) => h("button.ok-link", { type: "button", onclick }, text);
const labelled = ([label, text]) => [h("div.ok-label", {}, label), h("pre", {}, text)];

/** One view's line to the kernel. */
class Line {
  wanted = { folds: { opened: {}, whole: [], query: "", opened_in_filter: {} }, first: 0, cards: 3, chosen: null, page: 0 };
  heardAt = 0;
  #id = Math.random().toString(36).slice(2);
  #sent = 0;
  #received = 0;
  #asking = null; // the request for sections that has not been answered yet; there is at most one
  #wantsMore = false;
  #clicks = new Map();

  constructor(model, onSections) {
    this.model = model;
    this.onSections = onSections;
  }

  /** When the oldest message that has had no answer was sent. */
  get waitingSince() {
    return Math.min(this.#asking?.at ?? Infinity, ...[...this.#clicks.values()].map((click) => click.at));
  }

  want(changes = {}, everything = false) {
    Object.assign(this.wanted, changes);
    this.#wantsMore = Boolean(this.#asking) && !everything;
    if (this.#wantsMore) return;
    this.#asking = { number: this.#send({ type: "wants", wanted: structuredClone(this.wanted), everything }), at: Date.now() };
  }

  /** Resolves to the kernel's answer. */
  click(command) {
    return new Promise((resolve) => this.#clicks.set(this.#send({ type: "click", ...command }), { resolve, at: Date.now() }));
  }

  #send(message) {
    this.model.send({ ...message, view: this.#id, number: ++this.#sent });
    return this.#sent;
  }

  receive(message) {
    this.heardAt = Date.now();
    if (message.rollCallBy && message.rollCallBy !== this.#id) this.want({}, true);
    if (message.view !== this.#id) return;
    this.#clicks.get(message.answers)?.resolve(message);
    this.#clicks.delete(message.answers);
    if (!message.sections) return;
    const missedOne = message.number !== 1 && message.number !== this.#received + 1;
    this.#received = message.number;
    if (message.answers === this.#asking?.number) this.#asking = null;
    if (missedOne || (this.#wantsMore && !this.#asking)) this.want({}, missedOne);
    if (!missedOne) this.onSections(message.sections);
  }
}

/** The buttons and the text box for one task. */
class Decisions {
  isSending = false;
  #seen = ""; // the version that was on the screen when the person began to type

  constructor(tree) {
    this.tree = tree;
    this.input = h("input", {
      type: "text",
      oninput: () => this.input.value || this.tree.redraw(),
      onkeydown: (event) => {
        if (event.key !== "Enter" || event.isComposing || event.repeat) return;
        event.preventDefault();
        this.send(this.about.actions.includes("answer") ? "answer" : "reject");
      },
    });
    const button = (name, label) => tree.commandButton(name, label, () => this.send(label.toLowerCase()));
    this.buttons = {
      accept: button("button.ok-success", "Accept"),
      retry: button("button", "Retry"),
      answer: button("button.ok-primary", "Answer"),
      reject: button("button", "Reject"),
    };
    const { accept, retry, answer, reject } = this.buttons;
    this.refusal = h("div.ok-error", { role: "alert" });
    this.element = h("div", {}, h("div.ok-controls", {}, accept, retry, this.input, answer, reject), this.refusal);
  }

  get holdsText() {
    return Boolean(this.input.value);
  }

  update(about) {
    if (this.about && about.seen !== this.about.seen) this.tree.settle();
    if (!this.holdsText) this.#seen = about.seen;
    this.about = about;
    for (const [action, button] of Object.entries(this.buttons)) button.hidden = !about.actions.includes(action);
    const asks = about.actions.includes("answer");
    this.input.hidden = !(asks || about.actions.includes("reject") || this.holdsText);
    this.input.placeholder = asks ? "Your answer" : "To reject it, say what is wrong";
    this.input.setAttribute("aria-label", `${this.input.placeholder}: ${about.task}`);
  }

  async send(action) {
    if (this.isSending) return;
    const hasText = action === "answer" || action === "reject";
    const seen = hasText ? this.#seen : this.about.seen;
    this.isSending = this.input.readOnly = true;
    const isSaved = await this.tree.command({ action, task: this.about.task, seen, text: this.input.value }, this.refusal);
    this.isSending = this.input.readOnly = false;
    this.#seen = this.about.seen; // the person has now been told of any change
    if (isSaved) this.input.value = "";
    this.tree.redraw();
  }
}

/** The questions and gates, above the rows where they cannot be missed. */
class Cards {
  #cards = new Map();

  constructor(tree) {
    this.tree = tree;
    this.list = h("div");
    this.more = link("", () => tree.line.want({ cards: tree.line.wanted.cards + MORE_CARDS }));
    [this.effect, this.unsent] = [h("div.ok-controls.ok-dim"), h("div")];
    this.element = h("div.ok-cards", {}, this.list, this.more, this.effect, this.unsent);
  }

  /** `effect` says what a decision would start. */
  update({ shown, total, beyond }, effect) {
    const current = new Map(shown.map((about) => [about.task, about]));
    for (const about of shown) {
      if (!this.#cards.has(about.task)) this.#cards.set(about.task, this.#make(about.task));
      const { words, decisions } = this.#cards.get(about.task);
      draw(words, about, () => this.#words(about));
      decisions.update(about);
    }
    const [staying, unsent] = [[], []];
    for (const [task, { element, decisions }] of this.#cards) {
      if (current.has(task) || (decisions.holdsText && (decisions.isSending || beyond.includes(task)))) {
        staying.push(element);
        continue;
      }
      if (element.contains(document.activeElement)) this.tree.rows.element.focus({ preventScroll: true });
      if (element.isConnected) this.tree.settle();
      decisions.holdsText ? unsent.push([task, decisions.input.value]) : this.#cards.delete(task);
    }
    arrange(this.list, staying);
    draw(this.effect, [effect, total], () => total > 0 && effect && h("span", {}, prose(effect)));
    draw(this.unsent, unsent, () => unsent.map(([task, text]) => this.#unsent(task, text)));
    this.more.hidden = total <= shown.length;
    this.more.textContent = `${number(total - shown.length)} more ${total - shown.length > 1 ? "wait" : "waits"} for you`;
  }

  #make(task) {
    const [words, decisions] = [h("div.ok-ask"), new Decisions(this.tree)];
    return { words, decisions, element: h("div.ok-card", { role: "group", "aria-label": task }, words, decisions.element) };
  }

  /** What a person has typed never vanishes. It is back in its box if the task waits for them again. */
  #unsent(task, text) {
    const dismiss = link("Dismiss", () => {
      this.#cards.delete(task);
      this.tree.redraw();
    });
    const words = h("span", {}, h("b", {}, task), h("span.ok-dim", {}, " no longer waits for you. You had typed: "), text);
    return h("div.ok-controls", {}, words, dismiss);
  }

  #words({ task, question, preview }) {
    if (question !== undefined) return [h("b", {}, task), ` asks: ${question}`];
    const read = link("Read it all", () => this.tree.choose(task, true));
    return [h("b", {}, task), " awaits your accept. ", h("span.ok-dim", {}, preview), " ", read];
  }
}

/** The tasks. Only those near the visible ones are on the page. */
class Rows {
  #page = { total: 0, first: 0, shown: [], above: [] };
  #elements = new Map();
  #cursor = { index: 0, key: null }; // the row that the keys act on
  #prefix = `ok-${Math.random().toString(36).slice(2)}`;

  constructor(tree) {
    this.tree = tree;
    this.window = h("div.ok-window", { role: "presentation" });
    this.spacer = h("div.ok-spacer", { role: "presentation" }, this.window);
    this.element = h("div.ok-tree", {
      role: "tree",
      tabindex: 0,
      "aria-label": "Tasks",
      onscroll: () => this.#scrolled(),
      onkeydown: (event) => this.#onKey(event),
    }, this.spacer);
    new ResizeObserver(() => this.#fitNames()).observe(this.element);
    this.empty = h("div.ok-empty.ok-dim", { role: "status" });
  }

  /** How many pixels of rows one pixel of scrolling stands for. It is 1 unless there are a great many. */
  get #scale() {
    const [whole, visible] = [this.#page.total * ROW, MOST_VISIBLE * ROW];
    return whole > TALLEST ? (whole - visible) / (TALLEST - visible) : 1;
  }

  update(page) {
    const isNewSearch = page.query !== this.#page.query;
    this.#page = page;
    this.spacer.style.height = `${Math.min(page.total * ROW, TALLEST)}px`;
    if (isNewSearch) [this.element.scrollTop, this.#cursor] = [0, { index: 0, key: null }];
    const moved = page.shown.findIndex((row) => keyOf(row) === this.#cursor.key);
    const index = moved < 0 ? Math.max(0, Math.min(this.#cursor.index, page.total - 1)) : page.first + moved;
    const before = this.#elements;
    this.#elements = new Map(page.shown.map((row) => [keyOf(row), this.#drawn(row, before.get(keyOf(row)))]));
    arrange(this.window, [...this.#elements.values()]);
    const widths = page.shown.map((row) => (row.more ? 0 : row.indent * INDENT + widthOf(row.name, this.element)));
    this.element.style.setProperty("--name", `${Math.min(340, Math.max(0, ...widths) + 34)}px`);
    this.#fitNames();
    this.empty.textContent = page.total ? "" : "No task matches the filter.";
    this.#point(index);
    this.#scrolled();
  }

  #drawn(row, element = h("div.ok-row", { role: "treeitem", onclick: (event) => this.#onClick(event) })) {
    const isChosen = !row.more && row.task === this.tree.line.wanted.chosen;
    element.row = row;
    element.className = `ok-row ok-${row.status ?? "more"}${row.critical ? " ok-critical" : ""}`;
    const label = row.more ?? [row.name, this.tree.looks[row.status].words, row.note].filter(Boolean).join(", ");
    const aria = { label, level: row.level + 1, posinset: row.place, setsize: row.siblings, selected: isChosen, expanded: row.isOpen };
    for (const [key, value] of Object.entries(aria)) {
      value == null ? element.removeAttribute(`aria-${key}`) : element.setAttribute(`aria-${key}`, value);
    }
    draw(element, row, () => this.#cells(row));
    return element;
  }

  #cells(row) {
    const style = `padding-left:${row.indent * INDENT}px`;
    if (row.more) return h("span.ok-gap", { style }, `… ${row.more}`);
    const [word, like] = row.gate ? ["gate", "question"] : [SAID_IN_THE_ROW.includes(row.status) && row.status, row.status];
    return [
      h("span.ok-fold", {}, row.isOpen == null ? "" : row.isOpen ? "▾" : "▸"),
      h("span.ok-name", { style, title: row.task }, this.tree.glyph(row.status), h("bdi", { "data-name": row.name })),
      h("span.ok-model", {}, row.model),
      h("span.ok-figure", {}, row.attempts),
      h("span.ok-figure.ok-time", {}, row.time),
      h("span.ok-figure", {}, row.cost),
      h(`span.ok-note${row.is_quiet ? ".ok-dim" : ""}`, {}, word && h("b", { style: this.tree.colour(like) }, word), row.note),
    ];
  }

  #fitNames() {
    const rooms = [...this.window.querySelectorAll("bdi")].map((label) => [label, label.clientWidth || Infinity]);
    for (const [label, room] of rooms) {
      draw(label, room, () => fitted(label.dataset.name, (text) => widthOf(text, this.element) <= room));
    }
  }

  #scrolled() {
    const { first, shown, total } = this.#page;
    const top = this.element.scrollTop * this.#scale;
    this.window.style.top = `${first * ROW - top + this.element.scrollTop}px`;
    const index = Math.floor(top / ROW);
    const [from, to] = [Math.max(0, index - 10), Math.min(total, index + MOST_VISIBLE + 10)];
    const wanted = Math.max(0, index - ROWS_ABOVE);
    if ((from < first || to > first + shown.length) && wanted !== this.tree.line.wanted.first) this.tree.line.want({ first: wanted });
  }

  #rowAt(index) {
    return this.#page.shown[index - this.#page.first];
  }

  #point(index) {
    const row = this.#rowAt(index);
    this.#cursor = { index, key: row ? keyOf(row) : null };
    for (const [key, element] of this.#elements) {
      element.classList.toggle("ok-cursor", key === this.#cursor.key);
      element.id = key === this.#cursor.key ? `${this.#prefix}-${index}` : "";
    }
    this.element.setAttribute("aria-activedescendant", row ? `${this.#prefix}-${index}` : "");
  }

  #moveTo(index) {
    index = Math.max(0, Math.min(index, this.#page.total - 1));
    this.#point(index);
    const top = this.element.scrollTop * this.#scale;
    const inView = Math.min(index * ROW, Math.max(top, (index + 1) * ROW - this.element.clientHeight));
    this.element.scrollTop = inView / this.#scale;
  }

  #onClick(event) {
    if (event.detail > 1) return;
    const { row } = event.currentTarget;
    this.#point(this.#page.first + this.#page.shown.indexOf(row));
    event.target.closest(".ok-fold") && row.isOpen != null ? this.#fold(row, !row.isOpen) : this.#activate(row);
  }

  #onKey(event) {
    const { index } = this.#cursor;
    const row = this.#rowAt(index);
    const act = {
      ArrowDown: () => this.#moveTo(index + 1),
      ArrowUp: () => this.#moveTo(index - 1),
      PageDown: () => this.#moveTo(index + MOST_VISIBLE - 1),
      PageUp: () => this.#moveTo(index - MOST_VISIBLE + 1),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(Infinity),
      ArrowRight: () => (row?.isOpen ? this.#moveTo(index + 1) : row?.isOpen === false && this.#fold(row, true)),
      ArrowLeft: () => (row?.isOpen ? this.#fold(row, false) : row?.level && this.#moveTo(this.#parentOf(index))),
      Enter: () => row && this.#activate(row),
      " ": () => row && this.#activate(row),
    }[event.key];
    if (!act || event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  }

  #parentOf(index) {
    const { first, shown, above } = this.#page;
    const { level } = this.#rowAt(index);
    const found = shown.findLastIndex((row, place) => first + place < index && row.level < level);
    return found < 0 ? above[level - 1] : first + found;
  }

  #fold(row, isOpen) {
    const { folds } = this.tree.line.wanted;
    const which = folds.query.trim() ? "opened_in_filter" : "opened";
    this.tree.setFolds({ [which]: { ...folds[which], [row.task]: isOpen }, whole: folds.whole.filter((task) => task !== row.task) });
  }

  #activate(row) {
    const { folds, chosen } = this.tree.line.wanted;
    if (row.more) this.tree.setFolds({ whole: [...folds.whole, row.task] });
    else this.tree.choose(row.task === chosen ? null : row.task);
  }
}

const keyOf = (row) => `${row.more ? "more" : "task"} ${row.task}`;

/** A name that does not fit loses its middle, since long names often differ only at the end. It stays one piece of
 * text, because a browser orders and joins the letters of Arabic or Hebrew only within a piece. */
function fitted(name, fits) {
  if (fits(name)) return name;
  const letters = Array.from(new Intl.Segmenter().segment(name), (one) => one.segment);
  const end = `…${letters.splice(-KEPT_END).join("")}`;
  let start = "";
  while (letters.length && fits(start + letters[0] + end)) start += letters.shift();
  return start + end;
}

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text, element) {
  ruler.font = element.rulerFont ||= element.isConnected ? getComputedStyle(element).font : "";
  return Math.ceil(ruler.measureText(text).width);
}

/** Everything about the chosen task. */
class Pane {
  #decisions = new Map(); // by task, so that half-typed text is still there when a person comes back to it
  #unfolded = new Map();

  constructor(tree) {
    this.tree = tree;
    [this.title, this.slot, this.live, this.result, this.parts] = [h("div.ok-header"), h("div"), h("div"), h("div"), h("div")];
    const turn = (step) => () => tree.line.want({ page: this.page.page + step });
    [this.back, this.onward, this.where] = [link("Previous", turn(-1)), link("Next", turn(1)), h("span.ok-dim")];
    this.pager = h("div.ok-pager", {}, h("span.ok-label", {}, "result"), this.where, this.back, this.onward);
    this.body = h("div.ok-scroll", { tabindex: 0, role: "group", "aria-label": "Result and attempts" }, this.live, this.pager, this.result, this.parts);
    this.element = h("div.ok-pane", { role: "region", "aria-label": "Details of the chosen task" }, this.title, this.slot, this.body);
  }

  update(pane, record) {
    this.element.hidden = !pane;
    if (!pane) return;
    const { task, status, facts, why, live } = pane;
    draw(this.title, [task, status, facts, why], () => [
      ...[this.tree.glyph(status), " ", h("b", {}, task), " ", h("span.ok-dim", {}, facts)],
      why && h("div.ok-message", {}, prose(why)),
    ]);
    if (!this.#decisions.has(task)) this.#decisions.set(task, new Decisions(this.tree));
    this.#decisions.get(task).update(pane);
    arrange(this.slot, [this.#decisions.get(task).element]);
    // What is newest is on top, so that an attempt under way needs no scrolling.
    draw(this.live, live, () => live && [h("div.ok-attempt", {}, live.heading), ...live.texts.toReversed().flatMap(labelled)]);
    this.#showResult(record?.result);
    draw(this.parts, [task, record?.parts], () => record?.parts.flatMap((part, place) => this.#part(task, part, place === 1 && !live && !record.result)));
  }

  #part(task, { heading, texts }, startsOpen) {
    if (!heading || !texts.length) return heading ? h("div.ok-attempt", {}, heading) : texts.flatMap(labelled);
    const key = `${task} ${heading}`;
    const open = (this.#unfolded.get(key) ?? startsOpen) ? "" : null;
    const ontoggle = (event) => this.#unfolded.set(key, event.target.open);
    return h("details", { open, ontoggle }, h("summary.ok-attempt", {}, heading), texts.flatMap(labelled));
  }

  #showResult(page) {
    this.page = page;
    this.pager.hidden = !page;
    draw(this.result, page, () => page && (page.columns ? table(page) : h("pre", {}, page.text ?? "")));
    if (!page) return;
    this.back.hidden = this.onward.hidden = page.pages < 2;
    this.back.setAttribute("aria-disabled", page.page === 0);
    this.onward.setAttribute("aria-disabled", page.page === page.pages - 1);
    const facts = [page.columns && `${number(page.total_rows ?? 0)} rows`, page.pages > 1 && `page ${number(page.page + 1)} of ${number(page.pages)}`];
    this.where.textContent = facts.filter(Boolean).join(", ");
  }
}

function table({ columns, rows = [] }) {
  const cell = (text) => h(text.length > 40 ? "td.ok-long" : "td", {}, h("div", {}, text));
  const body = rows.map(([label, ...cells]) => h("tr", {}, h("th", { scope: "row" }, label), cells.map(cell)));
  const head = h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name)));
  return h("div.ok-table", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

class Tree {
  sections = {};
  #settling = null;
  #answer = null; // to the latest click, with where it is to be shown and how the plan then stood
  #isDead = false;
  #savedBehindSince = Infinity;

  constructor(model, el) {
    this.mark = model.get("mark");
    this.line = new Line(model, (sections) => {
      Object.assign(this.sections, sections);
      this.redraw();
    });
    [this.rows, this.cards, this.pane] = [new Rows(this), new Cards(this), new Pane(this)];
    [this.header, this.hint, this.refusal] = [h("div.ok-header"), h("span.ok-dim"), h("div.ok-error", { role: "alert" })];
    this.run = this.commandButton("button", "", () => {
      const { action, seen } = this.sections.header.button;
      this.command({ action, seen }, this.refusal);
    });
    const filter = h("input.ok-filter", {
      type: "search",
      placeholder: "Filter by name, state or error",
      "aria-label": "Filter by name, state or error",
      oninput: () => this.setFolds({ query: filter.value, opened_in_filter: {} }, { first: 0 }),
    });
    this.root = h(
      "div.ok-root.tex2jax_ignore.mathjax_ignore",
      // A key that is pressed in the tree is not one of the notebook's shortcuts.
      { hidden: "", "data-lm-suppress-shortcuts": "true", onkeydown: (event) => event.stopPropagation() },
      ...[this.header, h("div.ok-controls", {}, this.run, this.hint, filter), this.refusal],
      ...[this.cards.element, this.rows.element, this.rows.empty, this.pane.element],
    );
    [this.notice, this.hiding] = [h("div.ok-notice", { role: "status" }), h("style")];
    fill(el, this.hiding, this.root, this.notice);
    this.line.want({}, true);
  }

  get looks() {
    return this.sections.looks;
  }

  colour(status) {
    return `--c:${this.looks[status].colour}`;
  }

  glyph(status) {
    return h("span.ok-glyph", { style: this.colour(status), "aria-hidden": true }, this.looks[status].glyph);
  }

  setFolds(changes, others = {}) {
    this.line.want({ folds: { ...this.line.wanted.folds, ...changes }, ...others });
  }

  choose(task, goThere = false) {
    this.goesToPane = goThere;
    this.line.want({ chosen: task, page: 0 });
    this.redraw();
  }

  /** A button that spends money or decides something. It ignores the second half of a double click. */
  commandButton(name, label, act) {
    const onclick = (event) => event.detail > 1 || this.#settling || act();
    const onkeydown = (event) => event.repeat && event.preventDefault();
    return h(`${name}.ok-command`, { type: "button", onclick, onkeydown }, label);
  }

  /** Resolves to whether a decision was saved. Whatever the kernel has to say is shown in `place`. */
  async command(command, place) {
    this.settle();
    const context = { announced: this.sections.header.announced, follows: this.#answer?.number };
    const { answers, refusal, isSaved } = await this.line.click({ ...command, ...context });
    this.#setAnswer({ number: answers, refusal, place, standing: this.#standing });
    return isSaved;
  }

  /** It changes when a run starts or ends, or the plan moves on between runs. */
  get #standing() {
    const { pill, progress, isRunning } = this.sections.header;
    return isRunning ? "running" : `${pill.word} ${progress}`;
  }

  /** Only the latest answer is shown, until the plan has moved on. If its card has gone, it goes below the header. */
  #setAnswer(answer) {
    const places = [this.refusal, answer?.place, this.#answer?.place].filter(Boolean);
    this.#answer = answer?.standing === this.#standing ? answer : null;
    const shownIn = this.#answer && (this.root.contains(answer.place) ? answer.place : this.refusal);
    for (const place of places) {
      const text = place === shownIn ? this.#answer.refusal : "";
      draw(place, text, () => prose(text));
    }
  }

  /** Turns the buttons off for a moment, since another one may now be under the pointer. */
  settle() {
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#settling = null;
      this.#markButtons();
    }, SETTLE);
    this.#markButtons();
  }

  #markButtons() {
    for (const button of this.root.querySelectorAll(".ok-command")) button.setAttribute("aria-disabled", Boolean(this.#settling));
  }

  redraw() {
    const { header, cards, rows, pane, record } = this.sections;
    if (!header || this.#isDead) return;
    this.root.hidden = false;
    draw(this.header, header, () => this.#header(header));
    if (this.run.textContent && header.button && header.button.label !== this.run.textContent) this.settle();
    this.run.hidden = !header.button;
    this.run.textContent = header.button?.label ?? "";
    this.run.classList.toggle("ok-primary", header.button?.action === "resume");
    draw(this.hint, header.button, () => prose(header.button?.hint ?? ""));
    this.cards.update(cards, header.onDecision);
    this.rows.update(rows);
    const isChosen = pane?.task === this.line.wanted.chosen;
    this.pane.update(isChosen ? pane : null, record);
    if (isChosen && this.goesToPane) {
      this.goesToPane = false;
      this.pane.body.focus();
    }
    this.#setAnswer(this.#answer);
    this.#markButtons();
    this.check();
  }

  #header({ name, pill, progress, spend, bar, counts, hasCriticalPath, left, errors, messages }) {
    const title = [h("b", {}, name), h("span.ok-pill", { style: `--c:${pill.colour}` }, pill.word), h("span", {}, progress)];
    return [
      h("div.ok-title", {}, title, h("span.ok-spend", {}, spend)),
      h("div.ok-bar", { "aria-hidden": true }, bar.map(([status, count]) => h(`i.ok-${status}`, { style: `flex:${count};${this.colour(status)}` }))),
      h("div.ok-counts", {}, counts.map(([status, words]) => h("span", {}, this.glyph(status), words)),
        hasCriticalPath && h("span.ok-key.ok-dim", {}, "critical path"), h("span.ok-left.ok-dim", {}, left)),
      ...errors.map((text) => h("div.ok-message.ok-error", {}, prose(text))),
      ...messages.map((text) => h("div.ok-message", {}, prose(text))),
    ];
  }

  /** Hides the outputs that the live tree stands in for, and says so if what is on the screen cannot be trusted. */
  check() {
    const { outputs } = this.sections;
    const output = (mark) => `.jp-OutputArea-child:has(.${mark})`;
    const [copy, report] = [this.mark, `${this.mark}-report`].map((mark) => `.${mark}, ${output(mark)}`);
    const traceback = `${output(this.mark)} ~ .jp-OutputArea-child:not(:has(~ .jp-OutputArea-child)):has(> ${ERROR_OUTPUT})`;
    const hidden = this.root.hidden ? [] : [copy, outputs.reportIsOld && (outputs.wasInterrupted ? traceback : report)];
    const rules = hidden.filter(Boolean).map((selector) => `${selector} { display: none !important; }`);
    draw(this.hiding, rules, () => rules.join("\n"));
    const notice = this.#trouble();
    draw(this.notice, notice, () => prose(notice));
  }

  #trouble() {
    const [now, { header, outputs }] = [Date.now(), this.sections];
    if (this.#isDead) return "The kernel has stopped, so this is the saved copy. `%recover` draws the plan as it is now.";
    if (now - this.line.waitingSince > PATIENCE) {
      return `The kernel has not answered${header ? " yet" : ", so this is the saved copy"}. ${BUSY}`;
    }
    if (header?.isRunning && now - this.line.heardAt > SILENCE) return "The kernel has gone quiet, so this may be out of date.";
    const copy = document.querySelector(`.${this.mark}`);
    const isBehind = outputs && copy && Number(copy.className.match(/ok-version-(\d+)/)?.[1]) < outputs.saved;
    this.#savedBehindSince = isBehind ? Math.min(this.#savedBehindSince, now) : Infinity;
    if (now - this.#savedBehindSince < PATIENCE) return "";
    return "The copy of this tree that is saved with the notebook is old, since a reloaded page cannot update it. " +
      "Run `%plan status` to renew it.";
  }

  die() {
    this.#isDead = this.root.hidden = true;
    this.check();
  }
}

function render({ model, el }) {
  const tree = new Tree(model, el);
  // Jupyter tells a widget when its kernel is restarted, but not when that is shut down, is changed or crashes.
  const kernel = model.widget_manager?.kernel;
  const onStatus = (_, status) => GONE.includes(status) && tree.die();
  kernel?.statusChanged?.connect(onStatus);
  const timer = setInterval(() => (kernel?.isDisposed ? tree.die() : tree.check()), 500);
  const stop = () => {
    clearInterval(timer);
    kernel?.statusChanged?.disconnect(onStatus);
    el.replaceChildren();
  };
  model.on("msg:custom", (message) => (message.isRetired ? stop() : tree.line.receive(message)));
  model.on("comm_live_update", () => tree.die());
  return stop;
}

export default { render };
