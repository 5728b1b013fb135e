import { type ScheduledMinimum, WEEKDAYS, type Weekday } from '../../contracts/fleet/schedule.ts';

/** The largest of the minimums that hold at `now`, or 0. */
export function scheduledMinimum(schedule: readonly ScheduledMinimum[], now: number): number {
  return Math.max(0, ...schedule.filter((entry) => holds(entry, now)).map(({ minWorkers }) => minWorkers));
}

function holds({ from, to, days = WEEKDAYS, timeZone = 'UTC' }: ScheduledMinimum, now: number): boolean {
  const { today, time } = wallClock(now, timeZone);
  if (from < to) return days.includes(today) && from <= time && time < to;
  const yesterday = WEEKDAYS.at(WEEKDAYS.indexOf(today) - 1) as Weekday;
  return (days.includes(today) && time >= from) || (days.includes(yesterday) && time < to);
}

function wallClock(now: number, timeZone: string): { today: Weekday; time: string } {
  const parts = new Intl.DateTimeFormat('en-US', {
    timeZone,
    weekday: 'short',
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
  }).formatToParts(now);
  const { weekday = '', hour, minute } = Object.fromEntries(parts.map(({ type, value }) => [type, value]));
  return { today: weekday.toLowerCase() as Weekday, time: `${hour}:${minute}` };
}
