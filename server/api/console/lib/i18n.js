// The reader's language. The console's own words are in messages/, and the server has those of its error codes.

import { fetchTwice, request } from "./api.js";

export const LANGUAGES = { en: "English", zh: "中文" };
const CHOICE = "lifeboat.language";

const wishes = [localStorage.getItem(CHOICE), ...navigator.languages.map((tag) => tag.split("-")[0])];
export const language = wishes.find((wish) => Object.hasOwn(LANGUAGES, wish)) ?? "en";
document.documentElement.lang = language;

const messages = await (await fetchTwice(new URL(`../messages/${language}.json`, import.meta.url))).json();
let errorCodes = new Map();

export function chooseLanguage(choice) {
  localStorage.setItem(CHOICE, choice);
  location.reload();
}

/** A message, with its `{blanks}` filled in. */
export function t(key, blanks = {}) {
  return messages[key].replace(/\{(\w+)\}/g, (_, name) => blanks[name]);
}

/** The word for one of the API's values. One that a later server adds is shown as it is. */
export const term = (group, value) => messages[`${group}.${value}`] ?? value;

/** If this fails, errors show their details, and it is tried again when the server is back. */
export async function loadErrorCodes() {
  try {
    const response = await request("GET", "errors", { headers: { "accept-language": language } });
    errorCodes = new Map(Object.entries((await response.json()).codes));
  } catch (error) {
    console.warn(error);
  }
}

/** `{title, remedy}`, if the code is known. */
export const meaningOf = (code) => errorCodes.get(code);
