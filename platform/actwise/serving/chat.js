const byId = (id) => document.getElementById(id);
let messages = [];

async function call(route, body) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${byId("key").value}` };
  const response = await fetch(route, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const answer = await response.json();
  if (response.status === 401) byId("key").hidden = false;
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

function show(kind, text, facts = []) {
  const turn = Object.assign(document.createElement("div"), { className: `turn ${kind}` });
  for (const [className, textContent] of [["text", text], ["facts", facts.join("\n")]]) {
    if (textContent) turn.append(Object.assign(document.createElement("p"), { className, textContent }));
  }
  byId("turns").append(turn);
  window.scrollTo(0, document.body.scrollHeight);
}

function factsOf({ acts = [], state = {}, matches = null }) {
  const slots = Object.entries(state).flatMap(([domain, values]) =>
    Object.entries(values).map(([slot, value]) => `${domain}.${slot} = ${value}`));
  return [...(acts.length ? [`acts: ${acts.join(", ")}`] : []), ...slots, ...(matches === null ? [] : [`matches: ${matches}`])];
}

document.querySelector("form").onsubmit = async (event) => {
  event.preventDefault();
  const dialog = messages, asked = { role: "user", content: byId("message").value };
  show("user", asked.content);
  byId("message").value = "";
  byId("send").disabled = byId("restart").disabled = true;
  try {
    const { message } = (await call("v1/chat/completions", { messages: [...dialog, asked] })).choices[0];
    dialog.push(asked, { role: "assistant", content: message.content });
    show("assistant", message.content, factsOf(message));
  } catch (error) {
    show("error", error.message);
  }
  byId("send").disabled = byId("restart").disabled = false;
};

byId("restart").onclick = () => {
  messages = [];
  byId("turns").replaceChildren();
};

call("v1/models").then(({ data }) => { byId("name").textContent = document.title = data[0].id; }, () => {});
