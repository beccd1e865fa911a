// Keeps the job's token for this tab. It comes from the link that `tidemill run` prints, or is typed in.

/** Unlike a cookie, session storage is not shared with other ports of the same host. */
const NAME = `tidemill-token ${location.pathname}`;

/** A browser that is set to keep no site data throws here. The token then lasts until a reload. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

let token = storage()?.getItem(NAME) ?? null;

/** @param {string} text A token, or a whole link. */
export function keepToken(text) {
  const given = text.replace(/^.*#token=/, "").trim();
  // A header can hold nothing else.
  if (!/^[ -~]+$/.test(given)) return;
  token = given;
  storage()?.setItem(NAME, token);
}

/** Takes the token out of the address, where it would be copied and shown with the page. */
function takeFromLink() {
  if (!location.hash.startsWith("#token=")) return;
  keepToken(location.hash);
  history.replaceState(null, "", location.href.split("#")[0]);
}

/**
 * The headers for a request. With no token here, the browser sends any password that it has asked for.
 * @returns {Record<string, string>}
 */
export function credentials() {
  return { "X-Requested-With": "fetch", ...(token !== null && { Authorization: `Bearer ${token}` }) };
}

takeFromLink();
addEventListener("hashchange", takeFromLink);
