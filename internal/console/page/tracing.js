// Asking for traces. A result is kept under its entity and key, and drawn only at the address that
// names both, so one that comes late cannot land under another entity.

import {get} from './api.js';
import {$, h, notice, prose, show, visible} from './dom.js';
import {ago, moment} from './format.js';
import {currentRoute, href} from './route.js';
import {traced} from './trace.js';

const keptTraces = 20;
const traces = new Map(); // by address; null while it runs
let queue = Promise.resolve(); // the service runs one trace at a time

const entityOf = (flow) => flow.slice('entity:'.length);

export function drawTrace({flow, query: {key}}, now, live) {
  const address = href(flow, {key});
  const reply = traces.get(address);
  const at = reply?.trace?.at;
  show($('traced-at'), at && `Traced at ${moment(at)}${live ? `, ${ago(at, now)}` : ''}. Press Trace to look again.`);
  show($('traced'), h('div', {'data-key': address}, content(reply, entityOf(flow), key)));
}

function content(reply, entity, key) {
  if (reply === null) return h('p.empty', 'Tracing…');
  if (reply) return reply.error ? notice('bad', 'No trace:', reply.error, reply.fix) : traced(reply);
  // A link alone starts no trace, or any other site could put load on the database.
  if (key !== undefined) return h('p.empty', `Press Trace to follow ${key === '' ? 'the empty key' : 'this key'}.`);
  return h('p.empty', prose(`Why is a key of \`${entity}\` on the topic, or not? ` +
    'A trace follows it through every stage, and compares its last record with the database and the sinks.'));
}

function trace(flow, key, redraw) {
  const address = href(flow, {key});
  location.hash = address;
  if (traces.get(address) === null) return;
  traces.delete(address);
  traces.set(address, null);
  if (traces.size > keptTraces) traces.delete(traces.keys().next().value);
  redraw();
  queue = queue.then(async () => {
    traces.set(address, await get('trace', {entity: entityOf(flow), key}, 70000));
    redraw();
  });
}

// shownFlow gives the flow that is on the page, which lags behind the address while another loads.
export function listenToTraces(shownFlow, redraw) {
  const input = $('key');
  let filledFor;
  const fill = () => {
    const {flow, query: {key}} = currentRoute();
    if (filledFor !== href(flow, {key})) input.value = visible(key ?? '');
    filledFor = href(flow, {key});
  };
  window.addEventListener('hashchange', fill);
  fill();

  $('trace').addEventListener('submit', (event) => {
    event.preventDefault();
    const {key} = currentRoute().query;
    trace(shownFlow(), key !== undefined && visible(key) === input.value ? key : input.value, redraw);
  });
  $('letters').addEventListener('click', ({target}) => {
    if (!target.matches('button.key')) return;
    $('tracing').scrollIntoView({block: 'nearest'});
    input.value = visible(target.value);
    trace(shownFlow(), target.value, redraw);
  });
  // The field would turn a line break into a space. One at the end comes from copying a whole line.
  input.addEventListener('paste', (event) => {
    const text = event.clipboardData.getData('text').replace(/\r?\n$/, '');
    if (visible(text) === text) return;
    event.preventDefault();
    input.setRangeText(visible(text), input.selectionStart, input.selectionEnd, 'end');
  });
}
