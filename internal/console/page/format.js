// Numbers, times and keys, as people read them.

import {visible} from './dom.js';

const whole = new Intl.NumberFormat('en', {maximumFractionDigits: 0});
const compact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3});

export const integer = (n) => whole.format(n);

export function amount(n) {
  if (n >= 10000) return compact.format(n);
  return n >= 10 ? integer(n) : String(Number(n.toFixed(n >= 1 ? 1 : 2)));
}

export const count = (n, one, many = `${one}s`) => `${integer(n)} ${n === 1 ? one : many}`;

export function duration(seconds) {
  if (seconds < 120) return `${amount(seconds)} s`;
  if (seconds < 7200) return `${integer(seconds / 60)} min`;
  return seconds < 172800 ? `${amount(seconds / 3600)} h` : `${amount(seconds / 86400)} d`;
}

// moment is in UTC, like the logs and the commands, and leaves out today's date.
export function moment(text) {
  const [day, time] = new Date(text).toISOString().split('T');
  return `${new Date().toISOString().startsWith(day) ? '' : `${day} `}${time.slice(0, 8)}Z`;
}

// ago gives the time from one moment to a later one, both by the server's clock.
export function ago(text, now) {
  const seconds = Math.round((new Date(now) - new Date(text)) / 1000);
  return seconds < 5 ? 'just now' : `${duration(seconds)} ago`;
}

export const keyText = (key) => (key === '' ? '(the empty key)' : visible(key));
