// Calls to the server. Slow work answers with a ticket, which is followed here until its result comes.

export class Offline extends Error {}

/** The jobs whose outcome some call is waiting for. */
export const awaited = new Set();

export const address = (name, values = {}) => `api/${name}?${new URLSearchParams(values)}`;

export async function request(url, options) {
  const reach = (...what) =>
    fetch(...what).catch(() => {
      throw new Offline("The console does not answer. Start `viewsphere ui` again; this page then goes on.");
    });
  let response = await reach(url, options);
  while (response.status === 202) {
    const { job } = await response.json();
    awaited.add(job);
    response = await reach(address("lab/job", { id: job }));
  }
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

export const get = async (name, values) => (await request(address(name, values))).json();

export async function post(name, values = {}) {
  const options = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(values) };
  return (await request(`api/${name}`, options)).json();
}

/** Runs `work` again and again until `signal` ends it. It may return the milliseconds to its next turn. */
export async function poll(signal, milliseconds, work) {
  while (!signal?.aborted) {
    let pause = milliseconds;
    try {
      pause = (await work()) ?? pause;
    } catch (error) {
      if (!signal?.aborted) reportError(error);
      pause = 2000;
    }
    await new Promise((resume) => setTimeout(resume, pause));
  }
}

/** While `work` runs, further calls fold into one more run, so that a held key builds up no backlog. */
export function folded(work) {
  let running = null,
    again = false;
  const run = async () => {
    try {
      do {
        again = false;
        await work();
      } while (again);
    } finally {
      running = null;
    }
  };
  return () => {
    again = true;
    return (running ??= run());
  };
}
