// Talking to the server.

let run; // The server refuses a page that an earlier run of it has filled.
const url = (route, query) => `api/${route}?${new URLSearchParams({ ...query, ...(run && { run }) })}`;

/** A refusal is thrown with the server's own words. */
async function ask(address, options) {
  const [response, answer] = await fetch(address, options)
    .then(async (response) => [response, await response.json()])
    .catch(() => { throw new Error("The explorer does not answer. Is it still running?"); });
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const get = (route, query) => ask(url(route, query));

export function post(route, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return ask(url(route), { method: "POST", headers, body: JSON.stringify(body), signal });
}

export const model = await get("model");
run = model.run;

/** An entry is a row of the data or an upload. This is what the routes take for either. */
export const sourceOf = ({ row, data }) => (data ? { data } : { row });

/** Where an <img> finds it. */
export const address = ({ row, data }) =>
  (data ? `data:image/png;base64,${data}` : url(`images/${row}.png`));

/** A file as the model sees it, which is a far smaller source than the file itself. */
export async function upload(file, signal) {
  const limit = model.max_upload_bytes;
  if (file.size > limit) throw new Error(`It is over the limit of ${limit / 2 ** 20} MiB.`);
  const read = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error("It cannot be read. Is it a folder?"));
    reader.readAsDataURL(file);
  });
  return { ...(await post("upload", { data: read.split(",")[1] ?? "" }, signal)), name: file.name };
}
