// A folder that a person has picked, as a tar of the files that git would take.

const BLOCK = 512;
const WILDCARDS = { "**/": "(?:.*/)?", "/**": "/.+", "*": "[^/]*", "?": "[^/]" };
const CLASSES = { alnum: "a-zA-Z0-9", alpha: "a-zA-Z", digit: "0-9", lower: "a-z", space: "\\s", upper: "A-Z", xdigit: "0-9a-fA-F" };
const PARTS = /\\.|(?<=^|\/)\*\*\/|\/\*\*$|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|./gs;
const encoder = new TextEncoder();

const literal = (text) => text.replace(/[^\w\s/]/g, "\\$&");

function part(text) {
  const [, negated, members] = text.match(/^\[([!^]?)(.+)\]$/s) ?? [];
  if (!members) return WILDCARDS[text] ?? literal(text.at(-1));
  return `(?!/)[${negated && "^"}${members.replace(/^\]/, "\\]").replace(/\[:(\w+):\]/g, (_, name) => CLASSES[name] ?? "")}]`;
}

/** One line of a `.gitignore` in `folder`. A malformed one matches nothing, as in git. */
function rule(folder, line) {
  const [, negated, glob, onlyFolders] = line.replace(/(?<!\\) +$/, "").match(/^(!?)(.*?)(\/?)$/s);
  const source = glob.replace(/^\//, "").replace(/\*{3,}/g, "**").replace(PARTS, part);
  try {
    const pattern = new RegExp(`^${literal(folder)}${glob.includes("/") ? "" : "(?:.*/)?"}${source}$`, "s");
    return { ignores: !negated, matches: (path, isFolder) => (isFolder || !onlyFolders) && pattern.test(path) };
  } catch {
    return { matches: () => false };
  }
}

async function rulesIn([name, file]) {
  const folder = name.replace(/(\.git\/info\/exclude|\.gitignore)$/, "");
  const lines = (await file.text()).split(/\r?\n/).filter((line) => line.trim() && !line.startsWith("#"));
  return lines.map((line) => rule(folder, line));
}

/** Pairs of a name and a file. A browser cannot tell which files are tracked, so the rules hold for all. */
export async function wantedFiles(picked) {
  const named = [...picked].map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, ""), file]);
  const strength = ([name]) => (name.endsWith("/exclude") ? 0 : name.length);
  const sources = named.filter(([name]) => /^\.git\/info\/exclude$|(^|\/)\.gitignore$/.test(name));
  const rules = (await Promise.all(sources.sort((one, other) => strength(one) - strength(other)).map(rulesIn))).flat();
  const verdicts = new Map();
  function isIgnored(path, isFolder = false) {
    const above = path.slice(0, Math.max(path.lastIndexOf("/"), 0));
    const isNamed = () => /(^|\/)\.git$/.test(path) || rules.findLast(({ matches }) => matches(path, isFolder))?.ignores;
    if (!verdicts.has(path)) verdicts.set(path, (above && isIgnored(above, true)) || isNamed());
    return verdicts.get(path);
  }
  return named.filter(([name]) => !isIgnored(name));
}

function entry(kind, mode, contents, modified = 0) {
  const header = new Uint8Array(BLOCK);
  const write = (at, text) => header.set(encoder.encode(text), at);
  const octal = (number, digits) => number.toString(8).padStart(digits, "0");
  write(0, "file");
  write(100, `${octal(mode, 7)}\0${octal(0, 7)}\0${octal(0, 7)}\0${octal(contents.size, 11)}\0${octal(modified, 11)}\0        ${kind}`);
  write(257, "ustar  ");
  write(148, `${octal(header.reduce((sum, byte) => sum + byte), 6)}\0`);
  return [header, contents, new Uint8Array(-contents.size & (BLOCK - 1))];
}

/** Each name is an entry of its own, as GNU tar writes long ones. A browser tells no mode, so scripts are made programs. */
export async function tar(files) {
  const parts = [];
  for (const [name, file] of files) {
    const mode = (await file.slice(0, 2).text()) === "#!" ? 0o755 : 0o644;
    parts.push(...entry("L", 0, new Blob([`${name}\0`])), ...entry("0", mode, file, Math.max(0, Math.floor(file.lastModified / 1000))));
  }
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}
