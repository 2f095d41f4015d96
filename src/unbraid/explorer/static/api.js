// Talking to the server.

/** GET a route, or POST `body` to it. A refusal is thrown with the server's own words. */
export async function call(route, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${route}`, body && { ...post, body: JSON.stringify(body) })
    .catch(() => { throw new Error("The explorer does not answer. Is it still running?"); });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/** Where an <img> finds a source, which is {row} or {data}. */
export function address({ row, data }) {
  return data ? `data:image/png;base64,${data}` : `api/images/${row}.png`;
}

/** A file as the model sees it, which is a far smaller source than the file itself. */
export async function upload(file, limit) {
  if (file.size > limit) throw new Error(`It is over the limit of ${limit / 2 ** 20} MiB.`);
  const url = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("It cannot be read. Is it a folder?"));
    reader.readAsDataURL(file);
  });
  return call("preview", { image: { data: url.split(",")[1] ?? "" } });
}

/**
 * Run `work` one call at a time, and once more if it was asked for meanwhile. A moving slider then
 * never queues requests, and a late answer never replaces a newer one.
 */
export function latest(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    const notice = document.querySelector("#error");
    while (wanted) {
      wanted = false;
      await work().then(() => { notice.textContent = ""; }, (e) => { notice.textContent = e.message; });
    }
    running = false;
  };
}
