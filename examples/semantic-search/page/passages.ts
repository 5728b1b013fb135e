/** The help pages of an imaginary shop. */
export const PASSAGES: readonly string[] = [
  'Most orders arrive within three working days.',
  'Return anything unworn within 30 days for a full refund.',
  'We accept credit cards, debit cards and bank transfers.',
  'Use the link on the sign-in page to reset your password.',
  'Our boots run small, so choose one size up.',
  'Wash wool by hand in cold water, and dry it flat.',
  'We ship to 40 countries. Customs duties are included in the price.',
  'Every tent has a five-year warranty against broken poles and torn seams.',
  'The tracking number in your confirmation email shows where your parcel is.',
  'Students get 15% off with a valid university card.',
  'To stop our newsletter, choose "unsubscribe" at the foot of any issue.',
  'You can cancel or change an order until it leaves the warehouse.',
  'The shell of the alpine jacket is waterproof and breathable.',
  'Gift vouchers never expire, and can be spent online or in a store.',
  'Our support team answers the phone from 8:00 to 18:00 on weekdays.',
  'Close your account in Settings, and we erase your personal data within a week.',
];
