// What this tab keeps over a reload. It is kept by link, so that nothing is taken for another review's.

export function recall(name) {
  return JSON.parse(sessionStorage.getItem(keyOf(name)));
}

export function remember(name, value) {
  sessionStorage.setItem(keyOf(name), JSON.stringify(value));
}

function keyOf(name) {
  return `${name}${location.search}`;
}
