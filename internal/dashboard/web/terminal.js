// Turns tasks' bytes into lines, as a terminal would: it keeps colours, lets a carriage return
// redraw a line, and drops every other control sequence. It keeps only the newest lines.

import { bytes } from "./format.js";

const mostLines = 5000;
const mostCharacters = 1 << 20;
const longestLine = 4000;
const dropped = "they were past limits.output, or dropped to make room";

/** A whole escape sequence, or a control character other than a tab. */
const control = /\x1b(?:\[([0-?]*)[ -/]*([@-~])|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])|[\x00-\x08\x0a-\x1f\x7f]/g;
/** A sequence that the next bytes may complete. */
const unfinished = /\x1b(?:\[[0-?]{0,64}[ -/]?|\][^\x07\x1b\n]{0,2000}\x1b?|[ -/]?)$/;

/** @typedef {{text: string, style: string}} Run */
/** @typedef {{id: number, task: number, runs: Run[], length: number, isNote: boolean, view?: import("./dom.js").View}} Line */

export class Terminal {
  /** @type {Line[]} */
  lines = [];
  /** Whether there was output before the first line. */
  cut = false;
  #ids = 0;
  /** @type {Map<string, Writer>} */
  #writers = new Map();
  /** @type {Map<number, number>} how many bytes each task has written */
  #offsets = new Map();

  #skipped;

  /** @param {boolean} skipped whether reading begins after the start */
  constructor(skipped = false) {
    this.#skipped = this.cut = skipped;
  }

  /**
   * Says what is missing after each task's last output.
   * @param {api.OutputEnd[]} ends
   */
  end(ends) {
    for (const { task, bytes: written, unsent, cut } of ends) {
      const missing = written - (this.#offsets.get(task) ?? (this.#skipped ? written : 0));
      if (missing > 0) this.#note(task, `${bytes(missing)} of output are missing here: ${unsent ? "they have not arrived from the node" : dropped}`);
      if (cut) this.#note(task, "berth lost sight of the task, so whatever it printed after this is missing");
    }
  }

  /**
   * @param {number} task
   * @param {string} text
   */
  #note(task, text) {
    Object.assign(this.newLine(task), { isNote: true, runs: [{ text, style: "" }] });
    for (const key of [`${task} true`, `${task} undefined`]) this.#writers.delete(key); // no line goes on across a gap
  }

  /** @param {api.Output[]} output */
  write(output) {
    for (const { task, stderr, data, offset } of output) {
      const chunk = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0)), expected = this.#offsets.get(task), key = `${task} ${stderr}`;
      if (expected === undefined && this.#skipped) this.cut ||= offset > 0;
      else if (offset > (expected ?? 0)) this.#note(task, `${bytes(offset - (expected ?? 0))} of output are missing here: ${dropped}`);
      this.#offsets.set(task, Math.max(expected ?? 0, offset + chunk.length));
      const writer = this.#writers.get(key) ?? new Writer(() => this.newLine(task));
      this.#writers.set(key, writer);
      writer.write(chunk);
    }
    let first = this.lines.length;
    for (let characters = 0; first > 0 && this.lines.length - first < mostLines && characters < mostCharacters; ) characters += this.lines[--first].length;
    for (const gone of this.lines.splice(0, first)) [gone.length, this.cut] = [longestLine, true]; // so that its writer starts another
  }

  /** @param {number} task */
  newLine(task) {
    /** @type {Line} */
    const line = { id: this.#ids++, task, runs: [], length: 0, isNote: false };
    this.lines.push(line);
    return line;
  }
}

/** One stream of one task. Its bytes may break off inside a character, a sequence or a line. */
class Writer {
  #decoder = new TextDecoder();
  #heldBack = "";
  /** @type {Line | null} */
  #line = null;
  #returned = false;
  #colour = "";
  #bold = false;

  /** @param {() => Line} newLine */
  constructor(newLine) {
    this.newLine = newLine;
  }

  /** @param {Uint8Array} chunk */
  write(chunk) {
    let text = this.#heldBack + this.#decoder.decode(chunk, { stream: true }), from = 0;
    this.#heldBack = unfinished.exec(text)?.[0] ?? "";
    text = text.slice(0, text.length - this.#heldBack.length);
    for (const { 0: found, 1: parameters, 2: letter, index } of text.matchAll(control)) {
      this.#print(text.slice(from, index));
      from = index + found.length;
      if (letter === "m") this.#setStyle(parameters.split(";").map(Number));
      if (found === "\r" || letter === "G") this.#returned = true;
      if (found === "\n") {
        if (!this.#line) this.newLine();
        this.#line = null;
      }
    }
    this.#print(text.slice(from));
  }

  /** @param {string} text */
  #print(text) {
    while (text !== "") {
      if (!this.#line || this.#line.length >= longestLine) this.#line = this.newLine();
      else if (this.#returned) Object.assign(this.#line, { runs: [], length: 0 });
      const line = this.#line, style = `${this.#colour}${this.#bold ? " bold" : ""}`, last = line.runs.at(-1);
      const room = longestLine - line.length, part = text.slice(0, room + Number((text.codePointAt(room - 1) ?? 0) > 0xffff));
      if (last?.style === style) last.text += part;
      else line.runs.push({ text: part, style });
      [line.length, line.view, this.#returned, text] = [line.length + part.length, undefined, false, text.slice(part.length)];
    }
  }

  /** @param {number[]} codes */
  #setStyle(codes) {
    for (let i = 0; i < codes.length; i++) {
      const code = codes[i];
      if (code === 0 || code === 39 || code === 38) this.#colour = "";
      if (code === 0 || code === 1 || code === 22) this.#bold = code === 1;
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = `ansi-${code % 10}`;
      if (code === 38 || code === 48) i += codes[i + 1] === 5 ? 2 : 4; // a colour beyond the eight, which a theme could not keep readable
    }
  }
}
