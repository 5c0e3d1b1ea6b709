// needs: redis
import { useLibrary } from '../support/clients.js';

useLibrary('redis');

await import('../faults/outage.test.js');
await import('../faults/writes.test.js');
